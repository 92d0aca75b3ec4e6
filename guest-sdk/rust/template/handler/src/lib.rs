use hostler_sdk::{Request, Response, reply};

fn handle(_: Request) -> Response {
    reply::text("Hello from Hostler!\n")
}
hostler_sdk::handler!(handle);
