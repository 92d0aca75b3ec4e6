//! The real binary and the library, through real sockets, with real compiled guests.

mod bodies;
mod chains;
mod cli;
mod connections;
mod examples;
mod faults;
mod library;
mod manifests;
mod parity;
mod pool;
mod routing;
mod support;
mod tls;
