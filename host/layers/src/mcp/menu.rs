//! The tools, resources and prompts of one endpoint, and who answers for each.

use std::collections::HashMap;
use std::sync::Arc;

use hostler_core::Handler;
use hostler_core::mcp::{Kind, Provider};
use serde::Deserialize;
use serde_json::{Value, json};

use super::route_tool::RouteTool;
use super::rpc::Fields;
use crate::api::{Checker, Compiler, Operation, Schemas};

const LISTS: [(&str, &str); 4] = [
    ("tools/list", "tools"),
    ("resources/list", "resources"),
    ("resources/templates/list", "resourceTemplates"),
    ("prompts/list", "prompts"),
];
const MAX_TEMPLATES: usize = 1000;

#[derive(Default)]
pub struct Menu {
    /// In the order of [`LISTS`]: as they are collected, and then as they are sent.
    entries: [Vec<Value>; 4],
    route_bytes: usize,
    lists: Vec<Fields>,
    tools: HashMap<String, Tool>,
    /// With the arguments that each needs.
    prompts: HashMap<String, (Guest, Vec<String>)>,
    resources: HashMap<String, Guest>,
    templates: Vec<(String, Guest)>,
}

type Guest = Arc<dyn Provider>;

pub(super) enum Tool {
    Guest {
        guest: Guest,
        checker: Arc<Checker>,
        /// Each argument that is mirrored in a field, and that field.
        mirrors: Vec<(String, String)>,
    },
    Route(RouteTool),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Offer {
    tools: Vec<Value>,
    resources: Vec<Value>,
    resource_templates: Vec<Value>,
    prompts: Vec<Value>,
}

fn text(entry: &Value, key: &str) -> Result<String, String> {
    entry[key].as_str().map(Into::into).ok_or_else(|| format!("an entry of its MCP offer has no `{key}`"))
}

fn add<T>(all: &mut HashMap<String, T>, name: String, value: T) -> Result<(), String> {
    all.insert(name.clone(), value)
        .map_or(Ok(()), |_| Err(format!("{name:?} is offered to MCP clients twice: rename one")))
}

impl Menu {
    /// It blocks.
    pub fn add_guest(&mut self, offer: &str, guest: &Guest, compiler: &mut Compiler) -> Result<(), String> {
        let Offer { tools, resources, resource_templates, prompts } =
            serde_json::from_str(offer).map_err(|error| format!("its MCP offer is not valid: {error}"))?;
        for tool in &tools {
            let (name, mut schema, mut schemas) =
                (text(tool, "name")?, tool["inputSchema"].clone(), Schemas::default());
            if schema["type"] != "object" {
                return Err(format!("the tool {name:?} needs an `inputSchema` of type object"));
            }
            let properties = schema["properties"].as_object().into_iter().flatten();
            let mirrors = properties
                .filter_map(|(key, it)| {
                    Some((key.clone(), format!("mcp-param-{}", it["x-mcp-header"].as_str()?)))
                })
                .collect();
            let checker = schemas
                .import(&mut schema, "", &Schemas::no_files)
                .and_then(|()| compiler.compile(&schemas, &schema));
            let checker = checker.map_err(|why| format!("the tool {name:?}: {why}"))?;
            add(&mut self.tools, name, Tool::Guest { guest: guest.clone(), checker, mirrors })?;
        }
        for prompt in &prompts {
            let needed = prompt["arguments"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|argument| argument["required"] == true);
            add(
                &mut self.prompts,
                text(prompt, "name")?,
                (guest.clone(), needed.map(|it| text(it, "name")).collect::<Result<_, _>>()?),
            )?;
        }
        resources
            .iter()
            .try_for_each(|resource| add(&mut self.resources, text(resource, "uri")?, guest.clone()))?;
        for template in &resource_templates {
            self.templates.push((text(template, "uriTemplate")?, guest.clone()));
        }
        if self.templates.len() > MAX_TEMPLATES {
            return Err(format!("there may be {MAX_TEMPLATES} resource templates"));
        }
        self.entries
            .iter_mut()
            .zip([tools, resources, resource_templates, prompts])
            .for_each(|(all, more)| all.extend(more));
        Ok(())
    }

    /// `app` is the whole app, with all of its layers.
    pub fn add_route(
        &mut self,
        operation: &Operation,
        schemas: &Schemas,
        app: Handler,
    ) -> Result<(), String> {
        let (tool, entry) = RouteTool::new(operation, schemas, app)?;
        self.route_bytes += entry.to_string().len();
        if self.route_bytes > super::MAX_MESSAGE {
            return Err("the list of tools is over 8 MiB".into());
        }
        self.entries[0].push(entry);
        add(&mut self.tools, operation.name.clone(), Tool::Route(tool))
    }

    /// Returns about how many bytes it holds.
    pub fn close(&mut self) -> u64 {
        let entries = LISTS.iter().zip(std::mem::take(&mut self.entries));
        self.lists =
            entries.map(|((_, key), entries)| Fields::default().with(key, &json!(entries))).collect();
        self.lists.iter().map(|list| 2 * list.text().len() as u64).sum()
    }

    pub(super) fn list(&self, method: &str) -> Option<&Fields> {
        self.lists.get(LISTS.iter().position(|(own, _)| *own == method)?)
    }

    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    pub(super) fn mirrors(&self, tool: Option<&str>) -> &[(String, String)] {
        if let Some(Tool::Guest { mirrors, .. }) = tool.and_then(|name| self.tool(name)) {
            mirrors
        } else {
            &[]
        }
    }

    pub(super) fn needed_arguments(&self, prompt: &str) -> &[String] {
        self.prompts.get(prompt).map_or(&[], |(_, needed)| needed)
    }

    /// Those that may have a resource, a prompt or a completion, each once.
    pub(super) fn guests(&self, kind: Kind, name: &str) -> Vec<&Guest> {
        let named = if kind == Kind::Resource {
            self.resources.get(name)
        } else {
            self.prompts.get(name).map(|(guest, _)| guest)
        };
        let fits = |template: &str| {
            kind != Kind::Prompt && name.starts_with(template.split('{').next().unwrap_or_default())
        };
        let mut all = Vec::from_iter(
            named.into_iter().chain(self.templates.iter().filter(|(it, _)| fits(it)).map(|(_, guest)| guest)),
        );
        all.dedup_by(|a, b| Arc::ptr_eq(a, b));
        all
    }
}
