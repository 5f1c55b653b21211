//! Prometheus's query API, as Prometheus itself, Thanos, Mimir and Azure's managed service serve it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::http::headers::{AUTHORIZATION, CONTENT_TYPE};
use azure_core::http::{HttpClient, Method, Request};
use jiff::{SignedDuration, Timestamp};
use rollset_compute::{Prometheus, PrometheusQuery, TimeRange, TimeSeries};
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::{Url, form_urlencoded};

use crate::error::explain;
use crate::http::{CHECK_TIMEOUT, fetch};
use crate::{LazyHttp, Tokens};

const MANAGED_DOMAIN: &str = ".prometheus.monitor.azure.com";
const MANAGED_SCOPE: &str = "https://prometheus.monitor.azure.com/.default";

/// Room for 120 points of a few series for each of 1,000 instances.
const LONGEST_REPLY: u64 = 16 << 20;

/// The client for every server that a check names.
pub struct PrometheusClient {
    http: Arc<dyn HttpClient>,
    tokens: Tokens,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "snake_case")]
enum Data {
    Scalar(Point),
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

/// Seconds since 1970, and the value as text, which may be `NaN` or `+Inf`.
type Point = (f64, String);

fn point((seconds, value): Point) -> Option<(Timestamp, f64)> {
    let time = Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()?;
    Some((time, value.parse().ok().filter(|value: &f64| !value.is_nan())?))
}

/// Whether the server is Azure's managed one, which alone is sent a token, and only one that is meant for it.
fn is_managed(server: &Url) -> bool {
    server.scheme() == "https" && server.domain().is_some_and(|host| host.ends_with(MANAGED_DOMAIN))
}

impl PrometheusClient {
    /// `tokens` is used only for Azure's managed Prometheus.
    pub fn new(tokens: Tokens) -> Self {
        Self::over(Arc::new(LazyHttp::new(CHECK_TIMEOUT)), tokens)
    }

    /// A client over another transport, such as a simulator in the same process.
    pub fn over(http: Arc<dyn HttpClient>, tokens: Tokens) -> Self {
        Self { http, tokens }
    }

    async fn request(&self, query: &PrometheusQuery<'_>) -> Result<Request, String> {
        let mut url = query.server.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend([
                "api",
                "v1",
                if query.range.is_some() { "query_range" } else { "query" },
            ]);
        }
        let mut request = Request::new(url, Method::Post);
        request.insert_header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.set_body(form(query));
        for (name, value) in query.headers {
            request.insert_header(name.to_lowercase(), value.expose_secret().to_owned());
        }
        if is_managed(query.server) && request.headers().get_optional_str(&AUTHORIZATION).is_none() {
            let token = self.tokens.bearer(MANAGED_SCOPE).await.map_err(|error| explain(&error))?;
            request.insert_header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        Ok(request)
    }
}

fn form(query: &PrometheusQuery<'_>) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("query", query.text);
    if let Some(TimeRange { start, end, step }) = query.range {
        // Prometheus includes the end.
        let last = end.checked_sub(Duration::from_secs(1)).unwrap_or(end);
        form.append_pair("start", &start.as_second().to_string())
            .append_pair("end", &last.as_second().to_string())
            .append_pair("step", &step.as_secs().to_string());
    }
    form.finish()
}

#[async_trait]
impl Prometheus for PrometheusClient {
    async fn query(&self, query: &PrometheusQuery<'_>) -> Result<Vec<TimeSeries>, String> {
        let reply = fetch(&*self.http, &self.request(query).await?, LONGEST_REPLY).await?;
        let all = match serde_json::from_slice(&reply.body) {
            _ if reply.is_cut_short => {
                return Err("its reply is over 16 MiB; have the query give fewer series".to_owned());
            }
            Ok(Reply { error: Some(error), .. }) => return Err(format!("{}: {error}", reply.status)),
            Ok(Reply { data: Some(Data::Vector(all) | Data::Matrix(all)), .. }) if reply.status == 200 => all,
            Ok(Reply { data: Some(Data::Scalar(value)), .. }) if reply.status == 200 => {
                vec![Series { metric: BTreeMap::new(), value: Some(value), values: Vec::new() }]
            }
            _ if reply.status == 200 => return Err("200, with no numbers in Prometheus's form".to_owned()),
            _ => return Err(reply.status.to_string()),
        };
        let series = |Series { mut metric, value, values }| {
            let name = match query.label {
                Some(label) => metric.remove(label).unwrap_or_default(),
                None => metric
                    .iter()
                    .map(|(label, value)| format!("{label}={value}"))
                    .collect::<Vec<_>>()
                    .join(", "),
            };
            TimeSeries { name, points: values.into_iter().chain(value).filter_map(point).collect() }
        };
        Ok(all.into_iter().map(series).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_goes_only_to_the_managed_service() {
        let is_managed = |url: &str| super::is_managed(&url.parse().unwrap());
        assert!(is_managed("https://ws-a1.westeurope.prometheus.monitor.azure.com"));
        for other in [
            "http://ws.westeurope.prometheus.monitor.azure.com",
            "https://ws.prometheus.monitor.azure.com.a.test",
            "https://a.test/.prometheus.monitor.azure.com",
            "https://aprometheus.monitor.azure.com",
        ] {
            assert!(!is_managed(other), "{other}");
        }
    }
}
