//! An MCP tool that adds, and a JSON route that reads an order.

use hostler_sdk::Error;
use hostler_sdk::api::{Api, Json};
use hostler_sdk::mcp::Mcp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
struct Pair {
    a: f64,
    b: f64,
}

hostler_sdk::mcp!(
    || Mcp::default().tool("add", "Add two numbers", |Pair { a, b }, _| Ok::<_, Error>((a + b).to_string()))
);

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    #[schemars(length(min = 1, max = 100))]
    customer: String,
    #[schemars(length(max = 100))]
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Line {
    #[schemars(pattern("^[A-Z]+-[0-9]+$"))]
    sku: String,
    #[schemars(length(max = 200))]
    name: String,
    #[schemars(range(min = 1, max = 1000))]
    count: u32,
    gift: bool,
}

hostler_sdk::api!(|| Api::default().post("/echo", "Repeat an order", |order: Json<Order>| order));
