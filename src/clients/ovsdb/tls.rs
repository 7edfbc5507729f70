//! TLS as Open vSwitch does it: a server is whoever holds a certificate that
//! the configured CA signed. Its name is not checked, since `ovs-pki`
//! certificates carry none, or one unrelated to the address.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsConnector, rustls};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_cert: PathBuf,
}

impl TlsFiles {
    /// Reads the files afresh, so that each connection uses the latest rotation.
    pub fn load(&self) -> anyhow::Result<ClientConfig> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that kube uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = PrivateKeyDer::from_pem_file(&self.private_key)
            .map_err(anyhow::Error::new)
            .and_then(|key| Ok(provider.key_provider.load_private_key(key)?))
            .with_context(|| format!("cannot read a private key from {}", self.private_key.display()))?;
        let chain = certificates(&self.certificate)?;
        ensure!(
            key.public_key()
                .is_none_or(|public| parse(&chain[0]).is_ok_and(|own| own.public_key().raw == public.as_ref())),
            "{} is not the key of {}",
            self.private_key.display(),
            self.certificate.display()
        );
        ensure!(
            self.ca_cert != Path::new("none") || self.ca_cert.exists(),
            "--ca-cert none would trust any server; give the CA's certificate, or the server's own if it is self-signed"
        );
        let verifier = Verifier {
            authorities: certificates(&self.ca_cert)?,
            algorithms: provider.signature_verification_algorithms,
        };
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)))))
    }

    pub(super) async fn handshake(&self, host: &str, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        // A host name goes to the server as SNI, which a proxy in front of it may route by.
        let address = stream.peer_addr()?.ip();
        let name = ServerName::try_from(host.to_owned()).unwrap_or(address.into());
        TlsConnector::from(Arc::new(self.load()?)).connect(name, stream).await.map_err(|error| {
            let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    format!("the server's certificate is not trusted by the CA in {}", self.ca_cert.display())
                }
                _ => "the TLS handshake failed".to_owned(),
            };
            anyhow::Error::new(error).context(cause)
        })
    }
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).map_err(|_| CertificateError::BadEncoding)
}

#[derive(Debug)]
struct Verifier {
    authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// webpki refuses X.509 version 1, which is what a certificate without
    /// extensions is. Such a one must be signed by a configured CA directly.
    fn verify_version_1(&self, server: &X509Certificate) -> Result<(), CertificateError> {
        let signed = self.authorities.iter().filter_map(|der| parse(der).ok()).any(|authority| {
            authority.subject() == server.issuer() && server.verify_signature(Some(authority.public_key())).is_ok()
        });
        match (signed, server.validity().is_valid()) {
            (false, _) => Err(CertificateError::UnknownIssuer),
            (true, false) => Err(CertificateError::Expired),
            (true, true) => Ok(()),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = parse(server)?;
        if self.authorities.contains(server) && parsed.subject() == parsed.issuer() {
            // A self-signed certificate is its own CA. webpki refuses a CA's certificate as a server's.
            parsed.validity().is_valid().then_some(()).ok_or(CertificateError::Expired)?;
        } else if parsed.version() == X509Version::V1 {
            self.verify_version_1(&parsed)?;
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.authorities.iter().cloned());
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &server.try_into()?,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let server = parse(server)?;
        let key = SubjectPublicKeyInfoDer::from(server.public_key().raw);
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let mut algorithms =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
        let valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &parse(server)?.public_key().raw.into(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
