//! One order at the CA, from the account to the stored certificate.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hostler_core::log::Log;
use hostler_core::{Body, BoxError, Failure, Handler};
use hostler_store::now;
use hostler_transport::Certificate;
use http_body_util::Limited;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient, Identifier,
    NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::policy::{FIRST_WAIT, Life, Record};
use super::shelf::{Registration, Shelf};
use super::{Acme, Challenge};

/// An order ends before its name is due again, so no two nodes order one name at once.
const PATIENCE: Duration = Duration::from_secs(FIRST_WAIT as u64 * 3 / 4);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(PATIENCE);
/// The CA may ask any node, and the others take about three seconds to hear of a change.
const FLEET_NOTICE: Duration = Duration::from_secs(5);
/// A certificate counts against the CA's limits, so it is kept this long for a database that is away.
const SAVING: Duration = Duration::from_secs(600);
const SAVE_AGAIN: Duration = Duration::from_secs(3);
const MAX_ANSWER: usize = 1 << 20;
const NO_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

pub struct Orders {
    pub acme: Arc<Acme>,
    pub shelf: Shelf,
    /// So that the first orders make one account between them.
    pub registering: Mutex<()>,
}

impl Orders {
    /// `record` is stored already, as begun. A failure is stored too, and each node logs it from there.
    pub async fn place(&self, name: &str, record: Record, log: &Log) {
        let outcome = timeout(PATIENCE, self.obtain(name, &record)).await;
        let (record, pem) = match outcome.unwrap_or_else(|_| Err(Error::Timeout(None).into())) {
            Ok((life, pem)) => (record.issued(life, now()), Some(pem)),
            Err(error) => {
                // The next order then makes a new account.
                if matches!(error.downcast_ref(), Some(Error::Api(it)) if it.r#type.as_deref() == Some(NO_ACCOUNT))
                {
                    _ = self.shelf.forget_registration().await;
                }
                (Record { error: Some(error.to_string()), ..record }, None)
            }
        };
        let deadline = tokio::time::Instant::now() + SAVING;
        while let Err(problem) = self.shelf.save(name, &record, pem.as_deref()).await {
            if pem.is_none() || tokio::time::Instant::now() > deadline {
                let outcome = record.error.as_deref().unwrap_or("it was issued");
                return tracing::warn!("the outcome of the order for {name} is lost: {outcome}\n{problem}");
            }
            sleep(SAVE_AGAIN).await;
        }
        if pem.is_some() {
            log.announce(&format!("a certificate for {name} has been issued"));
        }
    }

    /// The key and the chain, in one PEM text.
    async fn obtain(&self, name: &str, record: &Record) -> Result<(Life, String), BoxError> {
        let names = [Identifier::Dns(name.into())];
        let mut order = self.account().await?.new_order(&NewOrder::new(&names)).await?;
        self.prove(&mut order, name, record).await?;
        let status = order.poll_ready(&POLLING).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            let reason = refusal(&mut order).await.or(status.err());
            return Err(reason.map_or("the CA refused the order".into(), Into::into));
        }
        let (key, request) = Certificate::request(name)?;
        order.finalize_csr(&request).await?;
        let pem = key + &order.poll_certificate(&POLLING).await?;
        let certificate = Certificate::from_pem(&pem)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(certificate.leaf())?;
        let validity = leaf.validity();
        let life = Life { from: validity.not_before.timestamp(), until: validity.not_after.timestamp() };
        if life.until <= now() {
            return Err("the new certificate has expired already; check this machine's clock".into());
        }
        Ok((life, pem))
    }

    async fn account(&self) -> Result<Account, BoxError> {
        let builder = || Account::builder_with_http(Box::new(Http(self.acme.client.clone())));
        let turn = self.registering.lock().await;
        let registration = match self.shelf.registration().await? {
            Some(registration) => registration,
            None => {
                let options = &self.acme.options;
                let contact = options.email.as_ref().map(|email| format!("mailto:{email}"));
                let contact = contact.as_deref();
                let new = NewAccount {
                    contact: contact.as_slice(),
                    terms_of_service_agreed: options.agree_to_terms,
                    only_return_existing: false,
                };
                let (account, credentials) =
                    builder().create(&new, options.directory.clone(), None).await.map_err(|error| {
                        format!("cannot make an account at acme.directory, {}: {error}", options.directory)
                    })?;
                let thumbprint = account.key_thumbprint().into();
                self.shelf.register(&Registration { credentials, thumbprint }).await?
            }
        };
        drop(turn);
        Ok(builder().from_credentials(registration.credentials).await?)
    }

    /// Has every node ready for the challenge, and then asks for it. The CA may remember an earlier one, and want none.
    async fn prove(&self, order: &mut Order, name: &str, record: &Record) -> Result<(), BoxError> {
        let mut authorizations = order.authorizations();
        let mut authorization = authorizations.next().await.ok_or("the order has no authorization")??;
        if authorization.status != AuthorizationStatus::Pending {
            return Ok(());
        }
        let kind = match self.acme.challenge {
            Challenge::Http => ChallengeType::Http01,
            Challenge::TlsAlpn => ChallengeType::TlsAlpn01,
        };
        let mut challenge = authorization.challenge(kind).ok_or("the CA does not offer acme.challenge")?;
        if self.acme.challenge == Challenge::TlsAlpn {
            let proof = Some(<[u8; 32]>::try_from(challenge.key_authorization().digest().as_ref())?);
            self.shelf.save(name, &Record { proof, ..record.clone() }, None).await?;
        }
        self.shelf.load().await?;
        if self.acme.is_fleet {
            sleep(FLEET_NOTICE).await;
        }
        Ok(challenge.set_ready().await?)
    }
}

/// The challenge says what the CA saw, where the order says only that it failed.
async fn refusal(order: &mut Order) -> Option<Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.clone()).map(Error::Api)
}

struct Http(Handler);

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<bytes::Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let (client, mut request) = (self.0.clone(), request.map(Body::new));
        Box::pin(async move {
            // A body that is at hand is sent with its length.
            request.body_mut().fill(MAX_ANSWER).await;
            let response = client.handle(request).await;
            match Failure::behind(&response) {
                Some(failure) => Err(Error::Other(failure.detail.to_string().into())),
                None => Ok(response.map(|body| Limited::new(body, MAX_ANSWER)).into()),
            }
        })
    }
}
