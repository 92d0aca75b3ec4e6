//! Bounds the requests in flight, and sheds the rest. A request counts until its response's body has ended.

use std::num::NonZeroU32;

use hostler_core::{Around, Cause, Commons, Handler, Period, within};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Concurrency {
    pub max: NonZeroU32,
    /// How many more may wait for a place. Default none; the rest get 503.
    #[serde(default)]
    pub queue: u32,
    /// For how long. Default 1 s.
    pub wait: Option<Period>,
}

impl tower::Layer<Handler> for Concurrency {
    type Service = Handler;

    fn layer(&self, inner: Handler) -> Handler {
        Around::from(*self).layer(inner)
    }
}

/// One count for all that it wraps.
impl From<Concurrency> for Around {
    fn from(Concurrency { max, queue, wait }: Concurrency) -> Self {
        let places = Commons::new(max.get().into()).join();
        Self::new(move |request, inner| {
            let (places, inner) = (places.clone(), inner.clone());
            Box::pin(async move {
                if within(wait.unwrap_or(Period::seconds(1)), places.take(1, queue)).await != Some(true) {
                    return Cause::Overloaded
                        .because(format!("{max} requests are in flight already"))
                        .into_response();
                }
                let place = places.taken(1);
                inner.handle(request).await.map(|body| body.keep(place))
            })
        })
    }
}
