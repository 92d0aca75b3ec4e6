//! The real binary and the library, through real sockets, with real compiled guests.

mod admin;
mod bodies;
mod budgets;
mod canary;
mod chains;
mod cli;
mod connections;
mod deploys;
mod dev;
mod durability;
mod examples;
mod faults;
mod library;
mod manifests;
mod parity;
mod pool;
mod reload;
mod routing;
mod sessions;
mod streams;
mod support;
mod tenants;
mod tls;
mod topics;
mod unloading;
mod websockets;
