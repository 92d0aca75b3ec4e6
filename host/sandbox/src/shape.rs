//! What a component is, read from its imports and exports before anything is compiled.

use std::fmt;

use wasmparser::{Encoding, Parser, Payload};

use crate::{LoadError, Reuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    /// `hostler:http`.
    Value,
    Wasi2,
    Wasi3,
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "hostler:http",
            Self::Wasi2 => "wasi:http 0.2",
            Self::Wasi3 => "wasi:http 0.3",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Handler,
    Middleware,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub contract: Contract,
    pub imports: Vec<String>,
    /// The exported interface for each role that the component can play.
    pub(crate) handler: Option<String>,
    pub(crate) middleware: Option<String>,
    pub(crate) events: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) mcp: Option<String>,
}

const WORLDS: &str = "Hostler runs components that export hostler:http/handler or hostler:http/middleware at 0.1.x, \
                      wasi:http/incoming-handler at 0.2.x, or wasi:http/handler at 0.3.x";
const REBUILD: &str = "build it again, and check that the whole file was copied";

impl Shape {
    pub fn of(wasm: &[u8]) -> Result<Self, LoadError> {
        if !wasm.starts_with(b"\0asm") {
            return Err(LoadError::new(
                "this is not a WebAssembly file",
                "name the .wasm file that your build makes",
            ));
        }
        if Parser::is_core_wasm(wasm) {
            let remedy =
                "build for the wasm32-wasip2 target, or wrap the module with `wasm-tools component new`";
            return Err(LoadError::new("this is a core module, not a component", remedy));
        }
        let (imports, exports) = names(wasm)
            .map_err(|error| LoadError::new(format!("the file is truncated or damaged: {error}"), REBUILD))?;
        let export = |interface, version| exports.iter().find(|name| is(name, interface, version)).cloned();
        let value = (export("hostler:http/handler", "0.1."), export("hostler:http/middleware", "0.1."));
        let mcp = export("hostler:http/mcp", "0.1.");
        let (contract, (handler, middleware)) = if value != (None, None) || mcp.is_some() {
            (Contract::Value, value)
        } else if let Some(name) = export("wasi:http/handler", "0.3.") {
            (Contract::Wasi3, (Some(name.clone()), Some(name)))
        } else if let Some(name) = export("wasi:http/incoming-handler", "0.2.") {
            (Contract::Wasi2, (Some(name), None))
        } else {
            let found = if exports.is_empty() {
                "nothing".into()
            } else {
                exports[..exports.len().min(8)].join(", ")
            };
            let remedy = format!("{WORLDS}; build it with a current SDK against one of those");
            return Err(LoadError::new(format!("the component exports {found}"), remedy));
        };
        let events = export("hostler:http/events", "0.1.").filter(|_| contract == Contract::Value);
        let description = export("hostler:http/description", "0.1.");
        Ok(Self { contract, imports, handler, middleware, events, description, mcp })
    }

    pub fn check_role(&self, role: Role) -> Result<(), LoadError> {
        match (role, self.contract) {
            (Role::Handler, _) if self.handler.is_none() => Err(LoadError::new(
                if self.middleware.is_some() {
                    "this component is a middleware, not a handler"
                } else {
                    "this component has only MCP exports, and no handler"
                },
                "list it under `layers`, or make it export hostler:http/handler",
            )),
            (Role::Middleware, contract) if self.middleware.is_none() => Err(LoadError::new(
                format!("this component is a {contract} handler, not a middleware"),
                "a layer must export hostler:http/middleware, or be a wasi:http 0.3 middleware",
            )),
            _ => Ok(()),
        }
    }

    /// The mode that applies, given what the manifest asks for.
    pub fn reuse(&self, asked: Option<Reuse>) -> Result<Reuse, LoadError> {
        let refuse = |why: String| Err(LoadError::new(why, r#"set reuse to "serial" or "fresh""#));
        let per_request = ["wasi:http/handler@", "hostler:http/"];
        let ambiguous =
            self.imports.iter().find(|name| per_request.iter().any(|prefix| name.starts_with(prefix)));
        match (asked, self.contract, ambiguous) {
            (Some(Reuse::Concurrent), Contract::Wasi3, Some(import)) => refuse(format!(
                "this component imports {import}, and in a concurrent instance the host cannot tell which request \
                 a call to it is for"
            )),
            (Some(Reuse::Concurrent), contract @ (Contract::Value | Contract::Wasi2), _) => {
                refuse(format!("only wasi:http 0.3 components can be concurrent, and this one is {contract}"))
            }
            (Some(reuse), ..) => Ok(reuse),
            (None, Contract::Wasi2, _) => Ok(Reuse::Fresh),
            (None, ..) => Ok(Reuse::Serial),
        }
    }

    /// Whether it uses any of WASI 0.3.
    pub fn needs_concurrency(&self) -> bool {
        self.contract == Contract::Wasi3
            || self.imports.iter().any(|name| name.starts_with("wasi:") && name.contains("@0.3."))
    }
}

/// A release candidate is a version of its own, which later ones are not compatible with.
fn is(name: &str, interface: &str, minor: &str) -> bool {
    name.split_once('@').is_some_and(|(found, version)| {
        found == interface && version.starts_with(minor) && !version.contains('-')
    })
}

/// The outermost component's imports and exports.
fn names(wasm: &[u8]) -> wasmparser::Result<(Vec<String>, Vec<String>)> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::Version { encoding: Encoding::Component | Encoding::Module, .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name.into());
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name.into());
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
