//! Who a connection is. `api/guard.rs` decides what it may then do.
//!
//! Each listener has a [`Door`], with its certificates and users. `peers` has both ends of the
//! handshake between brokers, `frontend/login.rs` a client's, and `admin/login.rs` a browser's.

mod certificates;
mod door;
mod peers;

use std::sync::Arc;

use chiplog_core::settings::BrokerSettings;

pub(crate) use self::door::{Door, Step};
pub(crate) use self::peers::PeerSecurity;
use crate::Error;

pub(crate) struct Doors {
    /// In the order of `client_listeners`.
    pub(crate) clients: Vec<Arc<Door>>,
    pub(crate) admin: Option<Arc<Door>>,
    pub(crate) peers: Arc<PeerSecurity>,
}

impl Doors {
    /// Reads every key and certificate.
    pub(crate) fn new(settings: &BrokerSettings) -> Result<Self, Error> {
        let clients = settings.client_listeners().map(|(_, listener)| Door::new(listener, false));
        Ok(Self {
            clients: clients.collect::<Result<_, _>>()?,
            admin: settings.admin_listener.as_ref().map(|it| Door::new(it, false)).transpose()?,
            peers: PeerSecurity::new(settings)?.into(),
        })
    }
}
