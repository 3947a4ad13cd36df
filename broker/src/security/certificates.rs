//! A listener's key, certificates and authorities, which follow their files.

use std::sync::{Arc, RwLock, Weak};
use std::thread;
use std::time::{Duration, SystemTime};

use chiplog_core::settings::ListenerTls;
use chiplog_net::security::tls::Material;
use rustls::{ClientConfig, ServerConfig};

use crate::Error;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Configs {
    pub(crate) server: Arc<ServerConfig>,
    /// Only for the peer listener.
    pub(crate) client: Option<Arc<ClientConfig>>,
}

pub(super) struct Certificates {
    listener: String,
    settings: ListenerTls,
    current: RwLock<Configs>,
}

fn configure(
    listener: &str,
    settings: &ListenerTls,
    material: &Material,
    dials: bool,
) -> Result<Configs, String> {
    let server = material.for_server(settings.client_auth)?;
    let client = dials.then(|| material.for_client()).transpose()?;
    let now = SystemTime::UNIX_EPOCH + Duration::from_millis(crate::host::wall_clock().0 as u64);
    if material.expiry().is_some_and(|expiry| expiry < now) {
        tracing::error!(
            "the certificate of listener {listener} has expired, so clients will refuse it: replace its file"
        );
    }
    Ok(Configs { server, client })
}

impl Certificates {
    pub(super) fn load(
        listener: &str,
        settings: &ListenerTls,
        dials: bool,
    ) -> Result<Arc<Self>, Error> {
        let refuse = |problem| Error::Host(format!("listener {listener}: {problem}"));
        let material = Material::read(&settings.settings).map_err(refuse)?;
        let current = configure(listener, settings, &material, dials).map_err(refuse)?.into();
        let own =
            Arc::new(Self { listener: listener.to_owned(), settings: settings.clone(), current });
        let (name, watched) = ("certificates", Arc::downgrade(&own));
        let spawned = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || follow_files(watched, material));
        spawned.map(|_| own).map_err(|cause| Error::Thread { name, cause })
    }

    pub(super) fn current(&self) -> Configs {
        self.current.read().expect("nothing panics while it holds them").clone()
    }

    fn replace(&self, material: &Material) -> Result<(), String> {
        let configs =
            configure(&self.listener, &self.settings, material, self.current().client.is_some())?;
        *self.current.write().expect("nothing panics while it holds them") = configs;
        Ok(())
    }
}

/// It compares contents, so it does not matter how the files are replaced.
fn follow_files(certificates: Weak<Certificates>, first: Material) {
    let mut last = Ok(first);
    loop {
        thread::sleep(LOOK_EVERY);
        let Some(own) = certificates.upgrade() else { return };
        let found = Material::read(&own.settings.settings);
        if found != last {
            match found.as_ref().map_err(String::clone).and_then(|material| own.replace(material)) {
                Ok(()) => tracing::info!("listener {} uses its new certificates", own.listener),
                Err(problem) => tracing::warn!(
                    "listener {} keeps its old certificates: {problem}",
                    own.listener
                ),
            }
            last = found;
        }
    }
}
