//! What `guests/sockets` does, on yawc: a task for each connection, and a broadcast channel for the room.

use std::net::SocketAddr;

use anyhow::Result;
use futures_util::SinkExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::broadcast::Sender;
use yawc::{Frame, HttpResponse, OpCode, Options, UpgradeFut, WebSocket};

use crate::workload::SUBSCRIBED;

pub async fn serve(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let room = Sender::new(1024);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let room = room.clone();
        let service = service_fn(move |request| upgrade(request, room.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
    }
}

async fn upgrade(mut request: Request<Incoming>, room: Sender<Frame>) -> yawc::Result<HttpResponse> {
    // The protocol demands that text is checked, and the other servers check it.
    let (response, socket) = WebSocket::upgrade_with_options(&mut request, Options::default().with_utf8())?;
    match request.uri().path() {
        "/publish" => tokio::spawn(publish(socket, room)),
        "/subscribe" => tokio::spawn(subscribe(socket, room)),
        _ => tokio::spawn(echo(socket)),
    };
    Ok(response)
}

async fn echo(socket: UpgradeFut) -> Result<()> {
    let mut socket = socket.await?;
    loop {
        let frame = socket.next_frame().await?;
        if frame.opcode() == OpCode::Text {
            socket.send(Frame::text(frame.into_payload())).await?;
        }
    }
}

async fn publish(socket: UpgradeFut, room: Sender<Frame>) -> Result<()> {
    let mut socket = socket.await?;
    loop {
        let frame = socket.next_frame().await?;
        if frame.opcode() == OpCode::Text {
            // An empty room is no error.
            _ = room.send(Frame::text(frame.into_payload()));
        }
    }
}

async fn subscribe(socket: UpgradeFut, room: Sender<Frame>) -> Result<()> {
    let (mut socket, mut room) = (socket.await?, room.subscribe());
    socket.send(Frame::text(SUBSCRIBED)).await?;
    loop {
        tokio::select! {
            frame = room.recv() => socket.send(frame?).await?,
            // Reading answers pings, and shows when the client has left.
            frame = socket.next_frame() => drop(frame?),
        }
    }
}
