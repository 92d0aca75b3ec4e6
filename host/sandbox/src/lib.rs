//! WebAssembly components as tower services and layers.
//!
//! There are three lifetimes: a [`Sandbox`] lasts as long as the process, a [`Guest`] as long as one version of an
//! app, and an instance serves one request at a time unless its guest opts in to more.

mod admission;
mod call;
mod code;
mod compiler;
mod console;
mod current;
mod engine;
mod gate;
mod guest;
mod idle;
mod memory;
mod meter;
mod options;
mod outbound;
mod pool;
mod residents;
mod shape;
mod state;
mod tenant;
mod ticker;
mod value;
mod wasi;

pub use code::{Code, LoadError, Refetch};
pub use compiler::{CompileOptions, act_as_compiler};
pub use engine::Sandbox;
pub use guest::{App, FileReply, Guest, GuestLayer, Placement, Profile, Settings};
pub use options::{GuestOptions, Limits, PoolOptions, Reuse};
pub use shape::{Contract, Role, Shape};
pub use tenant::Tenant;
