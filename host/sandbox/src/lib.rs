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
mod meter;
mod options;
mod pool;
mod quota;
mod shape;
mod state;
mod ticker;
mod value;
mod wasi;

pub use code::{Code, LoadError};
pub use compiler::{CompileOptions, compile_for_parent};
pub use engine::Sandbox;
pub use guest::{App, Guest, GuestLayer, Placement, Settings, Tenant};
pub use options::{GuestOptions, Limits, PoolOptions, Reuse};
pub use shape::{Contract, Role, Shape};
