//! The unidirectional streams: our control stream, and the client's control and QPACK streams (RFC 9114 §6.2).

#[cfg(test)]
#[path = "fuzz.rs"]
mod fuzz;

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use h3::error::Code;
use h3::proto::coding::Encode;
use h3::proto::frame::{Frame, FrameError, SettingId, Settings};
use h3::proto::varint::VarInt;
use tokio::task::JoinSet;

use super::frames::{self, CANCEL_PUSH, Chunks, Fault, Frames, GOAWAY, MAX_PUSH_ID, SETTINGS};
use super::{Link, webtransport};

const CONTROL: u64 = 0;
const PUSH: u64 = 1;
const QPACK_ENCODER: u64 = 2;
const QPACK_DECODER: u64 = 3;
/// Real SETTINGS frames have a few dozen bytes.
const MAX_FRAME: u64 = 4096;

pub struct Control {
    link: Arc<Link>,
    send: quinn::SendStream,
    readers: JoinSet<()>,
    /// A bit for each type of stream that the client may open only once.
    opened: Arc<AtomicU8>,
}

impl Control {
    /// The settings leave the QPACK table at size zero, so every field section decodes on its own.
    pub async fn open(link: &Arc<Link>) -> Option<Self> {
        let mut settings = Settings::default();
        settings.insert(SettingId::MAX_HEADER_LIST_SIZE, link.session.rules.limits.head().into()).ok()?;
        settings.insert(SettingId::ENABLE_CONNECT_PROTOCOL, 1).ok()?;
        settings.insert(SettingId::H3_DATAGRAM, 1).ok()?;
        // Browsers still ask for draft 2's setting, and later drafts' clients for the count.
        settings.insert(SettingId::ENABLE_WEBTRANSPORT, 1).ok()?;
        settings
            .insert(webtransport::MAX_SESSIONS_SETTING, link.session.rules.limits.streams.get().into())
            .ok()?;
        let send = link.quic.open_uni().await.ok()?;
        let mut control = Self { link: link.clone(), send, readers: JoinSet::new(), opened: Arc::default() };
        control.write(vec![CONTROL as u8], Frame::Settings(settings)).await?;
        Some(control)
    }

    /// Tells the client that streams from `first_refused` on will not be served, so it may safely send them again.
    pub async fn go_away(&mut self, first_refused: u64) -> Option<()> {
        self.write(Vec::new(), Frame::Goaway(VarInt::from_u64(first_refused).ok()?)).await
    }

    async fn write(&mut self, mut wire: Vec<u8>, frame: Frame<Bytes>) -> Option<()> {
        frame.encode(&mut wire);
        self.send.write_all(&wire).await.ok()
    }

    pub fn accept(&mut self, stream: quinn::RecvStream) {
        while self.readers.try_join_next().is_some() {}
        let (link, opened) = (self.link.clone(), self.opened.clone());
        self.readers.spawn(async move {
            if let Err(code) = read(stream.into(), &opened, &link).await
                && link.quic.close_reason().is_none()
            {
                link.close(code);
            }
        });
    }
}

impl Drop for Control {
    /// Dropping the stream first would end it, which is a protocol error while the connection is open.
    fn drop(&mut self) {
        if self.link.quic.close_reason().is_none() {
            self.link.close(Code::H3_NO_ERROR);
        }
    }
}

async fn read(mut frames: Frames, opened: &AtomicU8, link: &Link) -> Result<(), Code> {
    let outcome = match frames.varint().await {
        Ok(Some(webtransport::UNIDIRECTIONAL)) => {
            link.sessions.adopt(frames, None).await;
            return Ok(());
        }
        Ok(Some(PUSH)) => return Err(Code::H3_STREAM_CREATION_ERROR),
        Ok(Some(kind @ (CONTROL | QPACK_ENCODER | QPACK_DECODER))) => {
            if opened.fetch_or(1 << kind, Relaxed) & (1 << kind) != 0 {
                return Err(Code::H3_STREAM_CREATION_ERROR);
            }
            if kind == CONTROL { read_control(&mut frames).await } else { discard(&mut frames).await }
        }
        _ => {
            frames.source.stop = Some(Code::H3_STREAM_CREATION_ERROR);
            return Ok(());
        }
    };
    Err(match outcome {
        Err(Fault::Connection(code)) => code,
        _ => Code::H3_CLOSED_CRITICAL_STREAM,
    })
}

async fn discard(frames: &mut Frames) -> Result<(), Fault> {
    while !frames.is_at_end().await? {
        frames.some(u64::MAX).await?;
    }
    Ok(())
}

/// Checks the client's control frames. None of them changes what a server without push does.
async fn read_control(frames: &mut Frames<impl Chunks>) -> Result<(), Fault> {
    let mut has_settings = false;
    while let Some((kind, length)) = frames.header().await? {
        match (kind, std::mem::replace(&mut has_settings, true)) {
            (SETTINGS, false) | (GOAWAY | MAX_PUSH_ID | CANCEL_PUSH, true) => {}
            (_, false) => return Err(Fault::Connection(Code::H3_MISSING_SETTINGS)),
            (_, true) => return Err(Fault::Connection(Code::H3_FRAME_UNEXPECTED)),
        }
        if length > MAX_FRAME {
            return Err(Fault::Connection(Code::H3_EXCESSIVE_LOAD));
        }
        let payload = frames.exactly(length as usize).await?;
        // The others hold one number, and h3 overlooks any bytes after it (RFC 9114 §7.1).
        if kind != SETTINGS
            && payload.first().map(|first| VarInt::encoded_size(*first)) != Some(payload.len())
        {
            return Err(Fault::Connection(Code::H3_FRAME_ERROR));
        }
        Frame::decode(&mut frames::header(kind, payload.len()).chain(payload)).map_err(
            |error| match error {
                FrameError::Settings(_) => Fault::Connection(Code::H3_SETTINGS_ERROR),
                _ => Fault::Connection(Code::H3_FRAME_ERROR),
            },
        )?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}
