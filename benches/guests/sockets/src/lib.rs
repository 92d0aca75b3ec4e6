//! `/echo` answers each message. What arrives on `/publish` goes to every `/subscribe`.

use hostler_sdk::socket::{self, Event};
use hostler_sdk::{Error, Request, Response};

const ROOM: &str = "room";

fn handle(request: Request) -> Result<Response, Error> {
    let response = socket::accept()?;
    socket::set_state(request.uri().path().as_bytes())?;
    Ok(response)
}
hostler_sdk::handler!(handle);

fn on(event: Event) -> Result<(), Error> {
    match (socket::state()?.as_slice(), event) {
        (b"/echo", Event::Text(text)) => socket::send(text),
        (b"/publish", Event::Text(text)) => socket::publish(ROOM, text).map(drop),
        (b"/subscribe", Event::Open) => {
            socket::subscribe(ROOM)?;
            socket::send("subscribed")
        }
        _ => Ok(()),
    }
}
hostler_sdk::events!(on);
