//! Finds the API server, and the proxy that leads to it, as kubectl does.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use model::objects::first_few;
use tower::{BoxError, Service, ServiceBuilder};

use super::REQUEST_TIMEOUT;

#[derive(Clone)]
pub struct ApiServer {
    config: Config,
    proxy: Option<Intercept>,
}

impl ApiServer {
    /// Without a context, that of the kubeconfig's `current-context` is taken.
    pub async fn find(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let of_kubeconfig = Self::of_kubeconfig(kubeconfig, context).await;
        let mut server = match (of_kubeconfig, kubeconfig) {
            (Ok(server), _) => server,
            (Err(error), Some(path)) => bail!("cannot use the kubeconfig {}: {error}", path.display()),
            (Err(error), None) if context.is_some() => bail!("cannot use the kubeconfig: {error}"),
            // In a pod the API server is near, and a proxy that is meant for the internet would not reach it.
            (Err(error), None) => match Config::incluster() {
                Ok(config) => Self { config, proxy: None },
                Err(_) => bail!("cannot find a cluster; give --kubeconfig or set KUBECONFIG ({error})"),
            },
        };
        server.config.default_retry = false;
        server.config.connect_timeout = Some(REQUEST_TIMEOUT);
        Ok(server)
    }

    async fn of_kubeconfig(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let mut file = path.map_or_else(read_usual_kubeconfig, Kubeconfig::read_from)?;
        let known: Vec<_> = file.contexts.iter().map(|known| known.name.as_str()).collect();
        if let Some(context) = context.filter(|context| !known.contains(context)) {
            bail!("it has no context {context:?}; it has {}", first_few(&known));
        }
        let proxy_url = proxy_url_of(&file, context).map(str::to_owned);
        // Without a proxy-url, kube would read `HTTPS_PROXY` and refuse a bad one, even for a server that is exempt.
        for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            cluster.proxy_url = Some("http://unused".to_owned());
        }
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
        config.proxy_url = None;
        config.tls_server_name.take_if(|name| name.is_empty());
        let proxy = match proxy_url {
            Some(url) => {
                let proxy = Matcher::builder().all(url).build().intercept(&config.cluster_url);
                Some(proxy.ok_or_else(|| anyhow!("its proxy-url is not an http, https or socks5 URL"))?)
            }
            None => proxy_from_environment(&config.cluster_url, |name| std::env::var(name).ok()),
        };
        Ok(Self { config, proxy })
    }

    /// kube has features for proxies, but with them it refuses a `NO_PROXY` that starts or ends with a comma.
    pub fn client(&self) -> anyhow::Result<Client> {
        let Some(proxy) = &self.proxy else { return Ok(self.config.clone().try_into()?) };
        let (url, mut tcp) = (proxy.uri().clone(), HttpConnector::new());
        tcp.enforce_http(false);
        tcp.set_connect_timeout(self.config.connect_timeout);
        if url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
            let socks = SocksV5::new(url, tcp);
            return self.client_through(match proxy.raw_auth() {
                Some((user, password)) => socks.with_auth(user.to_owned(), password.to_owned()),
                None => socks,
            });
        }
        // This connector speaks TLS to a proxy whose scheme is https, and plain HTTP to any other.
        let mut for_proxy = self.config.clone();
        for_proxy.tls_server_name = None;
        let tunnel = Tunnel::new(url, for_proxy.rustls_https_connector_with_connector(tcp)?);
        self.client_through(match proxy.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        })
    }

    fn client_through<Proxy>(&self, proxy: Proxy) -> anyhow::Result<Client>
    where
        Proxy: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
        Proxy::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    {
        let connector = self.config.rustls_https_connector_with_connector(proxy).context("cannot set up TLS")?;
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.config.auth_layer()?)
            .layer(self.config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
        Ok(Client::new(service, self.config.default_namespace.clone()))
    }
}

/// Those files of `KUBECONFIG` that exist, or else the one in the home folder.
fn read_usual_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let present: Vec<PathBuf> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if present.is_empty() {
        return Kubeconfig::read();
    }
    present.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

fn proxy_url_of<'a>(file: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}

/// By Go's rules: the loopback needs no proxy, and an exception may have a port or start with `*.`.
fn proxy_from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Intercept> {
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return None;
    }
    let [https, http, exceptions] = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"].map(|name| {
        let values = [name, &name.to_lowercase()].map(&variable);
        values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
    });
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let exceptions: Vec<_> =
        exceptions.split(',').map(|entry| entry.trim().trim_end_matches(&port).trim_start_matches("*.")).collect();
    if exceptions.contains(&"*") {
        return None;
    }
    Matcher::builder().https(https).http(http).no(exceptions.join(",")).build().intercept(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_decides_on_a_proxy_as_it_does_for_kubectl() {
        for (server, exceptions, is_proxied) in [
            ("https://api.example.com:6443", "", true),
            ("https://api.example.com:6443", "example.org,", true),
            ("https://api.example.com:6443", ",example.com", false),
            ("https://api.example.com:6443", "*.example.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", false),
            ("https://api.example.com:6443", "api.example.com:443", true),
            ("https://192.0.2.1:6443", "localhost, 192.0.2.0/24", false),
            ("https://192.0.2.1:6443", "*", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
            ("http://api.example.com", "", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy.example.com:3128".to_owned()),
                "NO_PROXY" => Some(exceptions.to_owned()),
                _ => None,
            };
            let proxy = proxy_from_environment(&server.parse().unwrap(), variable);
            assert_eq!(proxy.is_some(), is_proxied, "{server} with NO_PROXY={exceptions}");
        }
    }
}
