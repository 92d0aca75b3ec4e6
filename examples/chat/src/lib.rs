//! A chat room that WebSocket, WebTransport and event-stream clients share, and an echo.
//!
//! Nothing here is global: the host keeps each member's name with its connection, and the room is a topic.

use hostler_sdk::socket::{self, Acceptance, Event};
use hostler_sdk::{BoxError, Error, Request, Response, context, reply};
use serde_json::json;

const ROOM: &str = "room";
const MAX_NAME: usize = 24;
const MAX_TEXT: usize = 2000;

fn handle(request: Request) -> Result<Response, BoxError> {
    let name = || {
        let asked = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .find(|(key, _)| key == "name");
        asked.map_or("guest".into(), |(_, name)| name.chars().take(MAX_NAME).collect::<String>())
    };
    let response = match request.uri().path() {
        "/echo" => return Ok(socket::accept()?),
        "/room" => socket::accept_with(&Acceptance { whole_streams: true, ..Acceptance::default() })?,
        "/events" => socket::event_stream()?,
        "/say" => {
            announce("say", &name(), &request.into_body().text()?)?;
            return Ok(Response::default());
        }
        "/" => return Ok(reply::file(&request, "public/index.html")?),
        path => return Ok(reply::file(&request, &format!("public{path}"))?),
    };
    socket::set_state(name().as_bytes())?;
    Ok(response)
}
hostler_sdk::handler!(handle);

fn on(event: Event) -> Result<(), BoxError> {
    if context::route() == "/echo" {
        return Ok(echo(event)?);
    }
    let name = String::from_utf8(socket::state()?)?;
    match event {
        Event::Open => {
            socket::subscribe(ROOM)?;
            let present = announce("join", &name, "")?;
            let protocol = ["HTTP/1.1", "HTTP/2", "HTTP/3"][context::connection().protocol as usize];
            socket::send(json!({ "kind": "welcome", "protocol": protocol, "present": present }).to_string())?;
        }
        Event::Text(text) => _ = announce("say", &name, &text)?,
        Event::Binary(text) => _ = announce("say", &name, &String::from_utf8_lossy(&text))?,
        Event::Close(_) => _ = announce("leave", &name, "")?,
        _ => {}
    }
    Ok(())
}
hostler_sdk::events!(on);

fn announce(kind: &str, name: &str, text: &str) -> Result<u32, Error> {
    let text = &text[..text.floor_char_boundary(MAX_TEXT)];
    socket::publish(
        ROOM,
        json!({ "kind": kind, "name": name, "text": text, "edition": context::config("edition") })
            .to_string(),
    )
}

/// On WebTransport, a unidirectional stream is read and not answered.
fn echo(event: Event) -> Result<(), Error> {
    match event {
        Event::Text(text) => socket::send(text),
        Event::Binary(data) => socket::send(data),
        Event::Datagram(data) => socket::send_datagram(&data),
        Event::StreamData(chunk) => socket::write_stream(chunk.id, &chunk.data, chunk.last),
        Event::StreamReset(reset) => socket::reset_stream(reset.id, reset.code),
        _ => Ok(()),
    }
}
