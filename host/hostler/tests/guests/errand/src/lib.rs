//! A guest that calls out and keeps data. An error that it is given is its answer, as `Debug` text.

mod standard;

use std::time::Duration;

use hostler_sdk::{BoxError, Error, Request, Response, context, kv, outbound, sql};

fn handle(mut request: Request) -> Result<Response, BoxError> {
    let uri = request.uri().clone();
    let (words, url) = (Vec::from_iter(uri.path()[1..].split('/')), uri.query().unwrap_or_default());
    let get = |url| outbound::request("GET", url, ());
    let status = |response: Response| {
        let status = response.status().as_u16().to_string();
        response.into_body().bytes().map(|_| status)
    };
    let text =
        |value: Option<Vec<u8>>| value.map_or("none".into(), |value| String::from_utf8_lossy(&value).into());
    let outcome: Result<String, Error> = match words[..] {
        ["fetch"] => outbound::get(url).and_then(status),
        ["hurry"] => outbound::start(get(url)?, Some(Duration::from_millis(200)))?.wait().and_then(status),
        ["relay"] => {
            *request.uri_mut() = url.parse()?;
            return Ok(outbound::send(request)?);
        }
        ["at-once", count] => (0..count.parse()?)
            .map(|_| outbound::start(get(url)?, None))
            .collect::<Result<Vec<_>, _>>()
            .and_then(|calls| calls.into_iter().map(|call| call.wait().and_then(status)).collect()),
        ["in-turn", count] => (0..count.parse()?).map(|_| outbound::get(url).and_then(status)).collect(),
        ["get", key] => kv::get(key).map(text),
        ["set", key] => {
            let ttl = url.parse().ok().map(Duration::from_millis);
            kv::set(key, request.into_body().bytes()?, ttl).map(|()| "set".into())
        }
        ["delete", key] => kv::delete(key).map(|was| was.to_string()),
        ["add", key] => kv::increment(key, 1, None).map(|sum| sum.to_string()),
        ["swap", key, old, new] => {
            let [old, new] = [old, new].map(|word| (word != "none").then_some(word.as_bytes()));
            kv::swap(key, old, new, None).map(|was| was.to_string())
        }
        ["keys", prefix] => {
            kv::keys(prefix, uri.query(), 2).map(|page| format!("{} {}", page.keys.join(","), page.more))
        }
        ["sql"] => request.into_body().text()?.lines().map(|line| statement(line, url)).collect(),
        ["script"] => sql::script(&request.into_body().text()?).map(|()| "ran".into()),
        ["secret", name] => Ok(context::secret(name).unwrap_or("none".into())),
        ["blurt", name] => panic!("the secret is {:?}", context::secret(name)),
        ["wasi", "draft"] => Ok(standard::first::tour()?),
        ["wasi", "draft2"] => Ok(standard::second::tour()?),
        _ => return Err("no such route".into()),
    };
    Ok(Response::new(outcome.unwrap_or_else(|error| format!("{error:?}")).into()))
}
hostler_sdk::handler!(handle);

/// Its rows, each ended by `;`. Every `?` is the request's query.
fn statement(line: &str, parameter: &str) -> Result<String, Error> {
    match line {
        "trap" => panic!("the guest gives up"),
        "hang" => std::thread::sleep(Duration::from_secs(3600)),
        _ => {}
    }
    let rows = sql::query(line, &vec![parameter.into(); line.matches('?').count()])?.rows;
    Ok(rows.iter().map(|row| format!("{row:?};").replace("Value::", "")).collect())
}
