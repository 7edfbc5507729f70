//! One request to the API server, and its error in an operator's words.

use std::time::Duration;

/// For everything but lists and watches.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const BUSY_RETRIES: usize = 4;
/// A command whose server asks for a longer wait fails at once.
const LONGEST_BUSY_WAIT: Duration = Duration::from_secs(10);

/// Bounds a request in time.
pub async fn request<T>(
    verb: &str,
    resource: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    let cause = match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            return Err(RequestError::from_status(verb, resource, &serde_json::json!(status)));
        }
        Ok(Err(error)) => unreachable(error),
        Err(_) => format!("the API server did not answer within {REQUEST_TIMEOUT:?}"),
    };
    Err(RequestError::new(verb, resource, 0, &cause))
}

/// `None` if there is nothing at that path.
pub async fn get(
    client: &kube::Client,
    verb: &str,
    resource: &str,
    path: String,
) -> Result<Option<serde_json::Value>, RequestError> {
    let call =
        async { client.request(http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await };
    match request(verb, resource, call).await {
        Err(error) if error.code == 404 => Ok(None),
        reply => reply.map(Some),
    }
}

/// A request with a JSON body.
pub async fn send(
    client: &kube::Client,
    method: http::Method,
    verb: &str,
    resource: &str,
    path: &str,
    body: &serde_json::Value,
) -> Result<serde_json::Value, RequestError> {
    let builder =
        http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, "application/json");
    let message = builder.body(body.to_string().into_bytes());
    request(verb, resource, async { client.request(message.map_err(kube::Error::HttpError)?).await }).await
}

pub fn unreachable(error: kube::Error) -> String {
    format!("the API server is unreachable: {}", anyhow::Error::new(error).root_cause())
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// The HTTP status, or 0 if there was none.
    pub code: u16,
    pub message: String,
    /// How long the server has asked us to wait.
    pub retry_after: Duration,
}

impl RequestError {
    pub fn new(verb: &str, resource: &str, code: u16, cause: &str) -> Self {
        let advice = match code {
            401 => "; check the credentials in the kubeconfig or the ServiceAccount's token".to_owned(),
            403 => format!("; grant the RBAC verb {verb:?} on {resource:?}, as manifests/base/rbac.yaml does"),
            _ => String::new(),
        };
        Self { code, message: format!("cannot {verb} {resource}: {cause}{advice}"), retry_after: Duration::ZERO }
    }

    pub fn from_status(verb: &str, resource: &str, status: &serde_json::Value) -> Self {
        let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(0);
        let seconds = status["details"]["retryAfterSeconds"].as_u64().unwrap_or(0);
        Self {
            retry_after: Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER),
            ..Self::new(verb, resource, code, status["message"].as_str().unwrap_or("no reason given"))
        }
    }
}

/// Whether an error is RBAC's refusal.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<RequestError>().is_some_and(|error| error.code == 403)
}

/// For a command: asks again a few times while the server answers "too many requests".
pub async fn retry_while_busy<T, F: Future<Output = anyhow::Result<T>>>(call: impl Fn() -> F) -> anyhow::Result<T> {
    for _ in 0..BUSY_RETRIES {
        let outcome = call().await;
        let refusal = outcome.as_ref().err().and_then(|error| error.downcast_ref::<RequestError>());
        let Some(refusal) = refusal.filter(|it| it.code == 429 && it.retry_after <= LONGEST_BUSY_WAIT) else {
            return outcome;
        };
        tokio::time::sleep(refusal.retry_after.max(Duration::from_secs(1))).await;
    }
    call().await
}
