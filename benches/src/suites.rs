//! What is compared with what, and the ratios that Hostler has to reach.

use crate::language::Language;
use crate::servers::Server::{self, Bare, Caddy, Hostler, Nginx, NodeMcp, NodeWs, Wasmtime, Workerd};
use crate::servers::{App, Tuning};
use crate::workload::Protocol::{self, H1, H1Tls, H2, H3};
use crate::workload::Workload::{
    self, Broadcast, Browser, Call, Connect, Crowd, Echo, Fields, Jwt, Kib, Layers, Order, Proxy, Read,
    SocketEcho, Tiny, Tool, WasiCall,
};

/// One way to run Hostler and the peers that do the same job, on each protocol with each workload.
pub struct Suite {
    pub name: &'static str,
    pub app: App,
    /// Each peer, and the least multiple of its requests per CPU second that Hostler has to serve.
    pub peers: &'static [(Server, Option<f64>)],
    pub protocols: &'static [Protocol],
    pub workloads: &'static [Workload],
}

macro_rules! suites {
    ($($name:literal: $app:expr, $protocols:expr, $workloads:expr, $peers:expr;)*) => {
        &[$(Suite { name: $name, app: $app, protocols: &$protocols, workloads: &$workloads, peers: &$peers }),*]
    };
}

const FASTEST: Server = Wasmtime(Tuning::Fastest);
const PLAIN: Server = Hostler(App::Example);

const fn hello(language: Language) -> [(Server, Option<f64>); 1] {
    [(Wasmtime(Tuning::Hello(language)), Some(2.0))]
}

pub const SUITES: &[Suite] = suites! {
    "default": App::Example, [H1], [Tiny, Echo], [(Bare, Some(0.85)), (FASTEST, Some(2.5)), (Workerd, Some(4.0)), (Nginx, None)];
    "default": App::Example, [H1], [Connect], [(Bare, Some(0.9)), (FASTEST, None), (Nginx, None)];
    "default": App::Example, [H1], [Kib(1), Kib(10), Kib(100), Browser], [(Bare, None), (FASTEST, None), (Nginx, None)];
    "default": App::Example, [H1Tls], [Tiny, Connect], [(Bare, None), (Nginx, None)];
    "default": App::Example, [H2], [Tiny], [(Bare, Some(0.75)), (Nginx, None)];
    "default": App::Example, [H2], [Kib(100)], [(Bare, Some(1.5)), (Nginx, None)];
    "default": App::Example, [H3], [Tiny, Kib(100)], [(Bare, Some(0.8)), (Caddy, Some(2.0))];
    "default": App::Example, [H2, H3], [Kib(1), Kib(10), Echo, Browser, Connect], [(Bare, None), (Nginx, None)];
    "sizes": App::Example, [H1, H2, H3], [Kib(0), Kib(1024), Kib(102_400), Crowd(1)], [(Bare, None)];
    "sizes": App::Example, [H1], [Crowd(5000)], [(Bare, None)];
    "routes": App::Routed, [H1], [Kib(1)], [(PLAIN, None)];
    "workers": App::TwoWorkers, [H1, H2], [Tiny], [(PLAIN, Some(0.87))];
    "five-layers": App::Signed(5), [H1], [Fields(1)], [(PLAIN, None)];
    "fresh": App::FreshExample, [H1], [Tiny, Echo], [(Wasmtime(Tuning::Fresh), Some(3.0))];
    "wasi-0.2": App::P2, [H1], [Tiny, Echo], [(Wasmtime(Tuning::DefaultP2), Some(2.0))];
    "wasi-0.3": App::P3, [H1], [Tiny, Echo], [(Wasmtime(Tuning::DefaultP3), Some(2.0))];
    "tuned-0.2": App::TunedP2, [H1], [Tiny, Echo], [(FASTEST, Some(1.0))];
    "tuned-0.3": App::P3, [H1], [Tiny, Echo], [(Wasmtime(Tuning::TunedP3), Some(1.0))];
    "sockets": App::Sockets, [H1], [SocketEcho, Broadcast], [(NodeWs, Some(2.0)), (Bare, Some(0.85))];
    "outbound": App::Caller, [H1], [Call], [(FASTEST, Some(2.0))];
    "outbound": App::P2Caller, [H1], [WasiCall], [(FASTEST, Some(2.0))];
    "outbound": App::Proxy, [H1], [Proxy], [(Nginx, Some(0.8))];
    "kv": App::Reader, [H1], [Read], [(PLAIN, Some(0.7))];
    "fleet": App::FleetExample, [H1], [Tiny], [(PLAIN, Some(0.91))];
    "layers": App::Layered, [H1], [Layers], [(PLAIN, Some(0.8))];
    "layers": App::Guarded, [H1], [Jwt], [(PLAIN, Some(0.8))];
    "api": App::Validated, [H1], [Order], [(Hostler(App::Unvalidated), Some(0.8))];
    "api": App::Mcp, [H1], [Tool], [(NodeMcp, Some(5.0))];
    "static": App::Static, [H1Tls, H2], [Kib(1), Kib(1024)], [(Nginx, Some(1.0))];
    "languages": App::New(Language::Rust), [H1], [Workload::Hello(Language::Rust)], hello(Language::Rust);
    "languages": App::New(Language::Js), [H1], [Workload::Hello(Language::Js)], hello(Language::Js);
    "languages": App::New(Language::Python), [H1], [Workload::Hello(Language::Python)], hello(Language::Python);
    "languages": App::New(Language::Go), [H1], [Workload::Hello(Language::Go)], hello(Language::Go);
    "languages": App::New(Language::C), [H1], [Workload::Hello(Language::C)], hello(Language::C);
};
