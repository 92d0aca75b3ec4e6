//! One request as heads and bytes, for what ordinary clients hide: interim responses, and upgrades on every protocol.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::SinkExt;
use hostler_core::BoxError;
use http::HeaderMap;
use qpack::HeaderField;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, ReadHalf};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use web_transport_proto::VarInt;
use yawc::{Frame, OpCode, Options, Role, WebSocket};

use super::{Client, Protocol, ms};

type Heads = mpsc::UnboundedSender<(u16, HeaderMap)>;

/// Dropping it drops the connection.
pub struct Raw {
    heads: mpsc::UnboundedReceiver<(u16, HeaderMap)>,
    /// The request's body goes in, and the response's comes out.
    pub io: DuplexStream,
    _pump: AbortOnDropHandle<Result<(), BoxError>>,
}

impl Raw {
    /// With `upgrade`, it asks for that protocol in the way that each version of HTTP does.
    pub fn start(
        client: &Client,
        path: &str,
        upgrade: Option<&'static str>,
        fields: &[(&str, &str)],
    ) -> Self {
        let method = if upgrade.is_some() { "CONNECT" } else { "POST" };
        let request = fields
            .iter()
            .fold(client.request(method, path), |head, (name, value)| head.header(*name, *value));
        let (request, client) = (request.body(()).unwrap(), client.clone());
        let ((sender, heads), (io, far)) = (mpsc::unbounded_channel(), tokio::io::duplex(64 * 1024));
        let pump = tokio::spawn(async move {
            match client.protocol {
                Protocol::Http1 => http1(&client, request, upgrade, sender, far).await,
                Protocol::Http2 => http2(&client, request, upgrade, sender, far).await,
                Protocol::Http3 => http3(&client, request, upgrade, sender, far).await,
            }
        });
        Self { heads, io, _pump: AbortOnDropHandle::new(pump) }
    }

    pub async fn head(&mut self) -> (u16, HeaderMap) {
        tokio::time::timeout(ms(20_000), self.heads.recv()).await.expect("a head should come").unwrap()
    }
}

async fn http1(
    client: &Client,
    request: http::Request<()>,
    upgrade: Option<&str>,
    heads: Heads,
    mut far: DuplexStream,
) -> Result<(), BoxError> {
    let mut io = client.target.tls(&client.host, "http/1.1").await?;
    let mut head = format!(
        "{} {} HTTP/1.1\r\nhost: {}\r\n",
        upgrade.map_or("POST", |_| "GET"),
        request.uri().path(),
        client.host
    );
    if let Some(protocol) = upgrade {
        head += &format!(
            "connection: upgrade\r\nupgrade: {protocol}\r\nsec-websocket-key: AAECAwQFBgcICQoLDA0ODw==\r\n"
        );
    }
    head.extend(
        request.headers().iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())),
    );
    io.write_all((head + "\r\n").as_bytes()).await?;
    let ((reader, mut writer), (mut upload, mut download)) =
        (tokio::io::split(io), tokio::io::split(&mut far));
    let receive = async {
        let mut reader = BufReader::new(reader);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).await? > 0 {}
            let fields = head.lines().filter_map(|line| line.split_once(": "));
            let status = head.get(9..12).ok_or("no head")?.parse()?;
            heads.send((
                status,
                fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect(),
            ))?;
            if !matches!(status, 100 | 103) {
                return Ok(tokio::io::copy(&mut reader, &mut download).await.map(drop)?);
            }
        }
    };
    tokio::select! { outcome = receive => outcome, Err(error) = tokio::io::copy(&mut upload, &mut writer) => Err(error.into()) }
}

/// Empty at the end.
async fn chunk(upload: &mut ReadHalf<DuplexStream>) -> Result<Bytes, BoxError> {
    let mut chunk = Vec::with_capacity(16 * 1024);
    upload.read_buf(&mut chunk).await?;
    Ok(chunk.into())
}

async fn http2(
    client: &Client,
    mut request: http::Request<()>,
    upgrade: Option<&str>,
    heads: Heads,
    far: DuplexStream,
) -> Result<(), BoxError> {
    let (mut sender, connection) =
        h2::client::handshake(client.target.tls(&client.host, "h2").await?).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    if let Some(protocol) = upgrade {
        while !sender.is_extended_connect_protocol_enabled() {
            tokio::time::sleep(ms(5)).await;
        }
        request.extensions_mut().insert(h2::ext::Protocol::from(protocol));
    }
    let ((mut response, mut stream), (mut upload, mut download)) =
        (sender.send_request(request, false)?, tokio::io::split(far));
    let _send = AbortOnDropHandle::new(tokio::spawn(async move {
        while let data = chunk(&mut upload).await?
            && !data.is_empty()
        {
            stream.send_data(data, false)?;
        }
        Ok::<_, BoxError>(stream.send_data(Bytes::new(), true)?)
    }));
    while let Some(head) = poll_fn(|cx| response.poll_informational(cx)).await.transpose()? {
        heads.send((head.status().as_u16(), head.headers().clone()))?;
    }
    let (head, mut body) = response.await?.into_parts();
    heads.send((head.status.as_u16(), head.headers))?;
    while let Some(data) = body.data().await.transpose()? {
        download.write_all(&data).await?;
        body.flow_control().release_capacity(data.len())?;
    }
    Ok(download.shutdown().await?)
}

async fn write_frame(stream: &mut quinn::SendStream, kind: u8, payload: &[u8]) -> Result<(), BoxError> {
    let mut frame = vec![kind];
    VarInt::try_from(payload.len())?.encode(&mut frame);
    Ok(stream.write_all(&[&frame, payload].concat()).await?)
}

async fn http3(
    client: &Client,
    request: http::Request<()>,
    upgrade: Option<&str>,
    heads: Heads,
    far: DuplexStream,
) -> Result<(), BoxError> {
    let (mut stream, mut incoming) = client.target.quic(&client.host).await?.open_bi().await?;
    let pseudo = [
        (":method", request.method().as_str()),
        (":scheme", "https"),
        (":authority", &client.host),
        (":path", request.uri().path()),
    ];
    let fields = request.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
    let mut block = Vec::new();
    qpack::encode_stateless(
        &mut block,
        pseudo.into_iter().chain(Some(":protocol").zip(upgrade)).chain(fields).map(HeaderField::from),
    )
    .unwrap();
    write_frame(&mut stream, 1, &block).await?;
    let (mut upload, mut download) = tokio::io::split(far);
    let _send = AbortOnDropHandle::new(tokio::spawn(async move {
        while let data = chunk(&mut upload).await?
            && !data.is_empty()
        {
            write_frame(&mut stream, 0, &data).await?;
        }
        Ok::<_, BoxError>(())
    }));
    while let Ok(kind) = incoming.read_u8().await {
        let mut payload = vec![0; VarInt::read(&mut incoming).await?.into_inner() as usize];
        incoming.read_exact(&mut payload).await?;
        if kind == 0 {
            download.write_all(&payload).await?;
            continue;
        }
        let fields = qpack::decode_stateless(&mut Bytes::from(payload), u64::MAX).unwrap().fields;
        let regular = fields[1..]
            .iter()
            .map(|field| ((*field.name).try_into().unwrap(), (*field.value).try_into().unwrap()));
        heads.send((str::from_utf8(&fields[0].value)?.parse()?, regular.collect()))?;
    }
    Ok(download.shutdown().await?)
}

pub struct Socket {
    pub inner: WebSocket<DuplexStream>,
    pub headers: HeaderMap,
    _pump: AbortOnDropHandle<Result<(), BoxError>>,
}

impl Client {
    /// The error is the status that refused it.
    pub async fn try_socket(&self, path: &str, fields: &[(&str, &str)]) -> Result<Socket, u16> {
        let mut raw =
            Raw::start(self, path, Some("websocket"), &[&[("sec-websocket-version", "13")], fields].concat());
        let (status, headers) = raw.head().await;
        if status != if self.protocol == Protocol::Http1 { 101 } else { 200 } {
            return Err(status);
        }
        let agreed = headers.get("sec-websocket-extensions").map(|agreed| agreed.to_str().unwrap());
        let options = Options::default().with_limits(1 << 25, 1 << 25).with_low_latency_compression();
        let inner = WebSocket::from_stream_with_extensions(raw.io, Role::Client, agreed, options).unwrap();
        Ok(Socket { inner, headers, _pump: raw._pump })
    }

    pub async fn socket(&self) -> Socket {
        self.try_socket("/socket", &[]).await.unwrap()
    }
}

impl Socket {
    pub async fn send(&mut self, frame: Frame) {
        self.inner.send(frame).await.unwrap();
    }

    pub async fn next(&mut self) -> Frame {
        tokio::time::timeout(ms(20_000), self.inner.next_frame()).await.expect("a frame should come").unwrap()
    }

    /// The next text, or `close CODE`.
    pub async fn hear(&mut self) -> String {
        let frame = self.next().await;
        match frame.opcode() {
            OpCode::Text => frame.as_str().into(),
            OpCode::Close => format!("close {}", frame.close_code().map_or(1005, u16::from)),
            other => format!("{other:?}"),
        }
    }

    pub async fn ask(&mut self, text: &str) -> String {
        self.send(Frame::text(text.to_owned())).await;
        self.hear().await
    }
}
