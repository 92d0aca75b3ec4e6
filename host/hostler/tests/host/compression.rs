//! The `compress` layer.

use std::io::{Read, Write};

use http_body_util::BodyExt;

use crate::support::{layered, ms, pattern};

const TEXT: (&str, &str) = ("say-content-type", "text/plain");

fn decode(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut decoder: Box<dyn Read> = match coding {
        "gzip" => Box::new(flate2::read::GzDecoder::new(bytes)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(bytes)),
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        _ => Box::new(zstd::Decoder::new(bytes).unwrap()),
    };
    let mut plain = Vec::new();
    decoder.read_to_end(&mut plain).unwrap();
    plain
}

#[tokio::test]
async fn every_coding_gives_back_buffered_and_streamed_bodies() {
    let host = layered("{ use = 'compress' }").await;
    for client in host.clients().await {
        for coding in ["gzip", "deflate", "br", "zstd"] {
            for (route, length) in [("whole", 1024), ("whole", 300_000), ("bytes", 600_000)] {
                let fields = [TEXT, ("accept-encoding", coding), ("say-etag", "\"a\"")];
                let reply = client.get_with(&format!("/{route}/{length}"), &fields).await;
                let seen = ["content-encoding", "vary", "etag"].map(|name| reply.header(name));
                assert_eq!(seen, [coding, "Accept-Encoding", "W/\"a\""], "{client} {route}");
                assert_eq!(reply.headers.contains_key("content-length"), length == 1024);
                let bytes = reply.bytes().await.unwrap();
                assert!(
                    bytes.len() < length / 2 && decode(coding, &bytes) == pattern(length),
                    "{client} {coding} {route}"
                );
            }
        }
    }
}

#[tokio::test]
async fn what_should_stay_plain_does_and_still_varies() {
    let (host, gzip) = (layered("{ use = 'compress' }").await, ("accept-encoding", "gzip"));
    for client in host.clients().await {
        for (length, fields) in [
            (1023, vec![TEXT, gzip]),
            (5000, vec![TEXT]),
            (5000, vec![TEXT, ("accept-encoding", "gzip;q=0")]),
            (5000, vec![("say-content-type", "image/png"), gzip]),
            (5000, vec![("say-content-type", "text/event-stream"), gzip]),
            (5000, vec![TEXT, gzip, ("say-content-encoding", "own")]),
            (5000, vec![TEXT, gzip, ("say-cache-control", "public, no-transform")]),
        ] {
            let reply = client.get_with(&format!("/whole/{length}"), &fields).await;
            assert_eq!(reply.header("vary"), "Accept-Encoding");
            assert!(reply.bytes().await.unwrap() == pattern(length), "{client} {fields:?}");
        }
    }
}

#[tokio::test]
async fn a_slow_stream_is_flushed_and_a_broken_one_is_aborted() {
    let (host, fields) =
        (layered("{ use = 'compress', min = '1B' }").await, [TEXT, ("accept-encoding", "gzip")]);
    for client in host.clients().await {
        let (mut reply, mut decoder) =
            (client.get_with("/drip/200", &fields).await, flate2::write::GzDecoder::new(Vec::new()));
        while !decoder.get_ref().starts_with(b"dropdrop") {
            let frame = tokio::time::timeout(ms(5000), reply.body.frame()).await.unwrap().unwrap().unwrap();
            decoder.write_all(frame.data_ref().unwrap()).and(decoder.flush()).unwrap();
        }
        let short =
            client.get_with("/drip/3", &[&fields[..], &[("say-content-length", "99")]].concat()).await;
        assert!(short.header("content-encoding") == "gzip" && short.bytes().await.is_err(), "{client}");
    }
}
