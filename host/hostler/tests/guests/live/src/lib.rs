//! A guest for streams and sockets. Its socket echoes, except for texts that begin with `!`, which are orders.

use std::time::{Duration, SystemTime};

use hostler_sdk::socket::{self, Acceptance, Event};
use hostler_sdk::{Body, BoxError, Error, Request, Response, ServerEvent, context, extract, reply};

fn handle(request: Request) -> Result<Response, BoxError> {
    let path = request.uri().path().to_owned();
    let (route, argument) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
    if let Some(seconds) = request.headers().get("x-expires-in") {
        context::expire_at(SystemTime::now() + Duration::from_secs(seconds.to_str()?.parse()?));
    }
    let text = |text: String| Response::new(text.into());
    Ok(match route {
        "socket" => socket::accept_with(&Acceptance {
            subprotocols: vec!["best".into(), "good".into()],
            whole_streams: argument == "whole",
        })?,
        "subscribe" => {
            let response = socket::event_stream()?;
            socket::subscribe(argument)?;
            let since = reply::last_event_id(&request).unwrap_or("the start");
            socket::send(
                ServerEvent::new(format!("since\n{since}"))
                    .name("backlog")
                    .id(7)
                    .retry(Duration::from_secs(2)),
            )?;
            response
        }
        "publish" => text(socket::publish(argument, request.into_body().text()?)?.to_string()),
        // Numbered messages of a KiB.
        "flood" => {
            let mut subscribers = 0;
            for number in 0..argument.parse()? {
                subscribers = socket::publish("flood", format!("{number:01024}"))?;
            }
            text(subscribers.to_string())
        }
        "slow" => {
            let pause = Duration::from_millis(argument.parse()?);
            reply::events(move |out| {
                loop {
                    out.event("tick")?;
                    out.pause(pause).inspect_err(|error| println!("the guest saw {error}"))?;
                }
            })
        }
        "work" => Response::new(Body::from_fn(|out| {
            for _ in 0..10 {
                let start = std::time::Instant::now();
                while start.elapsed() < Duration::from_millis(60) {}
                out.write("x")?;
            }
            out.trailer("x-sum".try_into()?, 10.into());
            Ok(())
        })),
        "hints" => {
            let sent = [
                reply::early_hints(&["</a.css>; rel=preload"])?,
                reply::early_hints(&["</b.js>; rel=preload"])?,
            ];
            text(format!("{sent:?} {}", request.into_body().text()?))
        }
        "event" => {
            let data = request.into_body().text()?;
            reply::events(move |out| {
                let is_refused = out.event(ServerEvent::new("").name(&data)).is_err();
                Ok(out.event(ServerEvent::new(data).id(is_refused))?)
            })
        }
        "who" => {
            reply::text(format!("{:?} {:?}", extract::cookie(&request, "id"), extract::bearer(&request)))
        }
        "page" => reply::html("<p>"),
        "away" => reply::redirect("/page")?,
        "file" => reply::file(&request, argument)?,
        "can" => text(format!("{:?}", context::connection().capabilities)),
        _ => text("plain".into()),
    })
}
hostler_sdk::handler!(handle);

fn on(event: Event) -> Result<(), BoxError> {
    match event {
        Event::Open => println!("open"),
        Event::Text(text) => match text.strip_prefix('!') {
            Some(order) => obey(order)?,
            None => socket::send(text)?,
        },
        Event::Binary(data) => socket::send(data)?,
        Event::Datagram(data) => match data.strip_prefix(b"!") {
            Some(order) => obey(str::from_utf8(order)?)?,
            None => socket::send_datagram(&data)?,
        },
        Event::StreamOpened(_) => {}
        Event::StreamData(chunk) => socket::write_stream(chunk.id, &chunk.data, chunk.last)?,
        Event::StreamReset(reset) => {
            println!("reset with {}", reset.code);
            socket::reset_stream(reset.id, reset.code + 1)?;
        }
        Event::Close(ending) => println!("closed with {} {:?}", ending.code, ending.reason),
    }
    Ok(())
}
hostler_sdk::events!(on);

fn obey(order: &str) -> Result<(), BoxError> {
    let (verb, argument) = order.split_once(' ').unwrap_or((order, ""));
    match verb {
        "count" => {
            let count = socket::state()?.first().map_or(1, |count| count + 1);
            socket::set_state(&[count])?;
            socket::send(format!("{count} on {}", context::config("v").unwrap_or_default()))?;
        }
        "join" => socket::subscribe(argument).and_then(|()| socket::send("joined"))?,
        "part" => socket::unsubscribe(argument).and_then(|()| socket::send("parted"))?,
        "close" => {
            socket::send("last")?;
            socket::close(argument.parse()?, "as asked")?;
        }
        "sleep" => std::thread::sleep(Duration::from_millis(argument.parse()?)),
        "pour" => loop {
            socket::send(vec![0; 50_000]).inspect_err(|error| println!("the guest saw {error}"))?;
        },
        "stream" => socket::write_stream(
            socket::open_stream(argument == "both")?,
            b"from the guest",
            argument != "both",
        )?,
        "deny" => return Err(Error::Denied.into()),
        _ => panic!("the guest gives up"),
    }
    Ok(())
}
