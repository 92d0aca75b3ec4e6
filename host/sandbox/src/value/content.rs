//! Bodies that stay in the host: the `content` resource.

use hostler_core::Body;
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;
use wasmtime::component::Resource;
use wasmtime::{Result, ensure, format_err};

use super::{convert, wit};
use crate::memory::Footprint;
use crate::state::State;

/// Bodies that one call may hold at once.
const MAX_CONTENTS: usize = 256;
/// Past this many, each is charged the most that its small chunks and its trailers can take.
const FREE_CONTENTS: usize = 2;
const CONTENT: usize = 256 * 1024;

pub struct Content {
    body: Body,
    /// Taken off the end of `body` by reading.
    trailers: Option<Box<HeaderMap>>,
    _footprint: Option<Footprint>,
}

impl State {
    pub(super) fn hold(&mut self, body: Body) -> Result<Resource<Content>> {
        let handle = self.new_handle()?;
        let limit = self.memory.limit;
        let current = self.request()?;
        let contents = &mut current.handles.contents;
        ensure!(contents.len() < MAX_CONTENTS, "it holds over {MAX_CONTENTS} bodies at once");
        // The newest is not counted, so that a reply larger than a middleware's memory still passes through it.
        let held: usize = contents.iter().map(|(_, content)| content.body.buffered()).sum();
        ensure!(held <= limit, "the bodies that it holds are over its limits.memory");
        let footprint =
            (contents.len() >= FREE_CONTENTS).then(|| Footprint::new(&current.call.site.guest.app, CONTENT));
        contents.push((handle, Content { body, trailers: None, _footprint: footprint.transpose()? }));
        Ok(Resource::new_own(handle))
    }

    pub(super) fn release(&mut self, handle: &Resource<Content>) -> Option<Body> {
        let contents = &mut self.current.as_mut()?.handles.contents;
        let (_, content) =
            contents.swap_remove(contents.iter().position(|(number, _)| *number == handle.rep())?);
        Some(
            content
                .trailers
                .map_or(content.body, |trailers| Body::with_trailers(Default::default(), *trailers)),
        )
    }

    fn content(&mut self, handle: &Resource<Content>) -> Result<&mut Content, wit::Error> {
        let mut contents = self.current.iter_mut().flat_map(|current| &mut current.handles.contents);
        contents
            .find(|(number, _)| *number == handle.rep())
            .map(|(_, content)| content)
            .ok_or(wit::Error::Closed)
    }
}

impl Content {
    async fn read(&mut self, max: usize) -> Result<Option<Vec<u8>>, wit::Error> {
        while let Some(frame) = self.body.frame().await {
            match frame.map_err(convert::error)?.into_data() {
                Ok(data) if data.is_empty() => {}
                Ok(mut data) => {
                    self.body.unread(data.split_off(max.min(data.len())));
                    return Ok(Some(data.into()));
                }
                Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
            }
        }
        Ok(None)
    }
}

impl wit::Host for State {}

impl wit::HostContent for State {
    fn from_bytes(&mut self, data: Vec<u8>, trailers: wit::Headers) -> Result<Resource<Content>> {
        let trailers = convert::headers(trailers).map_err(|failure| format_err!("{}", failure.detail))?;
        self.hold(Body::with_trailers(self.memory.adopt(data)?, trailers))
    }

    fn length(&mut self, handle: Resource<Content>) -> Result<Option<u64>> {
        Ok(self.content(&handle).ok().and_then(|content| content.body.size_hint().exact()))
    }

    async fn read(
        &mut self,
        handle: Resource<Content>,
        max: u32,
    ) -> Result<Result<Option<Vec<u8>>, wit::Error>> {
        Ok(async { self.content(&handle)?.read(max as usize).await }.await)
    }

    fn trailers(&mut self, handle: Resource<Content>) -> Result<Result<wit::Headers, wit::Error>> {
        Ok(self
            .content(&handle)
            .map(|content| content.trailers.as_deref().map(convert::wit_headers).unwrap_or_default()))
    }

    fn drop(&mut self, handle: Resource<Content>) -> Result<()> {
        self.release(&handle);
        Ok(())
    }
}
