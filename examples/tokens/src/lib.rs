//! Streams an answer word by word, as a language model's API does.
//!
//! ```sh
//! curl -N http://127.0.0.1:8080/                          # server-sent events
//! curl -N http://127.0.0.1:8080/ -H 'Last-Event-ID: 20'   # as a browser asks after it has lost the connection
//! curl -N http://127.0.0.1:8080/ndjson
//! ```

use std::time::Duration;

use hostler_sdk::{Error, Request, Response, ServerEvent, Writer, reply};

const ANSWER: &str = "A hostler looks after the horses of an inn's guests: he takes each one in, keeps it apart from the \
                      rest, and has it ready the moment that it is asked for.";
const PACE: Duration = Duration::from_millis(40);

/// Stands in for the model.
fn generate(
    out: &mut Writer,
    first: usize,
    emit: impl Fn(&mut Writer, usize, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    for (index, token) in ANSWER.split_inclusive(' ').enumerate().skip(first) {
        // This fails as soon as the client leaves, so no work is done for nobody.
        out.pause(PACE).inspect_err(|_| println!("the client left at token {index}"))?;
        emit(out, index, token)?;
    }
    Ok(())
}

fn answer(request: Request) -> Response {
    if request.uri().path() == "/ndjson" {
        let line = |out: &mut Writer, index, token: &str| {
            out.json_line(&serde_json::json!({ "index": index, "token": token }))
        };
        return reply::ndjson(move |out| Ok(generate(out, 0, line)?));
    }
    let first = reply::last_event_id(&request)
        .and_then(|id| id.parse::<usize>().ok())
        .map_or(0, |last| last.saturating_add(1));
    reply::events(move |out| {
        generate(out, first, |out, index, token| out.event(ServerEvent::new(token).name("token").id(index)))?;
        Ok(out.event(ServerEvent::new("").name("done"))?)
    })
}
hostler_sdk::handler!(answer);
