//! The sessions that are open, and which of them makes room for another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use reins_fair::{Capacity, Held};
use reins_proto::v1::McpTarget;
use reins_proto::v1::execute_tool_response::Outcome;
use tokio::time::Instant;

use super::http::Token;
use super::is_local;
use super::session::Session;

/// Sessions over HTTP. They cost little, unlike processes, whose limit is a setting.
const MAX_REMOTE_SESSIONS: usize = 1024;

/// Callers share one attempt to connect, which goes on if they stop waiting.
pub type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, Outcome>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub tenant: String,
    pub server: String,
    /// The session without a user lists the tools and, if the server is shared, takes the calls.
    pub user: Option<String>,
}

pub struct Table {
    slots: HashMap<Key, Slot>,
    max_processes: usize,
}

struct Slot {
    /// Without its token, which changes while the session lasts.
    target: McpTarget,
    token: Token,
    session: Opening,
    used: Instant,
}

impl Table {
    pub fn new(max_processes: usize) -> Self {
        Self { slots: HashMap::new(), max_processes }
    }

    /// The session under `key`, unless it has failed or its server's definition has changed.
    pub fn get_or_open(
        &mut self,
        key: &Key,
        target: &McpTarget,
        open: impl FnOnce(Token) -> Opening,
    ) -> Result<Opening, Outcome> {
        let token = target.access_token.clone();
        let target =
            &McpTarget { access_token: String::new(), user: String::new(), ..target.clone() };
        let current = self.slots.get_mut(key).filter(|it| it.target == *target && it.is_usable());
        if let Some(slot) = current {
            slot.used = Instant::now();
            *slot.token.lock() = token;
            return Ok(slot.session.clone());
        }
        // Calls in progress keep a replaced session alive until they end.
        self.slots.remove(key);
        self.make_room(&key.tenant, is_local(target))?;
        let token = Token::new(token.into());
        let slot = Slot {
            target: target.clone(),
            session: open(token.clone()),
            token,
            used: Instant::now(),
        };
        Ok(self.slots.entry(key.clone()).or_insert(slot).session.clone())
    }

    pub fn remove_user(&mut self, tenant: &str, user: &str) {
        self.slots.retain(|key, _| key.tenant != tenant || key.user.as_deref() != Some(user));
    }

    pub fn clear(&mut self) {
        self.slots.clear();
    }

    pub fn remove_idle(&mut self, lifetime: Duration) {
        self.slots
            .retain(|_, slot| slot.is_busy() || slot.is_usable() && slot.used.elapsed() < lifetime);
    }

    /// At the limit, the tenant with the most sessions gives up the one that it used longest ago.
    fn make_room(&mut self, tenant: &str, local: bool) -> Result<(), Outcome> {
        self.slots.retain(|_, slot| slot.is_usable());
        let limit = if local { self.max_processes } else { MAX_REMOTE_SESSIONS };
        let alike = || self.slots.iter().filter(|(_, slot)| is_local(&slot.target) == local);
        // Sessions that are in use cannot be taken away, so no tenant may have them all in use.
        let busy = || alike().filter(|(_, slot)| slot.is_busy());
        let by_tenant = busy().filter(|(key, _)| key.tenant == tenant).count();
        if !Capacity::of(limit).has_room(Held { total: busy().count(), by_tenant, by_user: 0 }) {
            return Err(Outcome::Busy(format!(
                "all of its {limit} MCP sessions are in use, or the tenant's share"
            )));
        }
        if alike().count() < limit {
            return Ok(());
        }
        let mut held = HashMap::<&str, usize>::new();
        alike().for_each(|(key, _)| *held.entry(&key.tenant).or_default() += 1);
        let idle = alike().filter(|(_, slot)| !slot.is_busy());
        let oldest = idle.min_by_key(|(key, slot)| (Reverse(held[&*key.tenant]), slot.used));
        if let Some(key) = oldest.map(|(key, _)| key.clone()) {
            self.slots.remove(&key);
        }
        Ok(())
    }
}

impl Slot {
    fn is_usable(&self) -> bool {
        match self.session.clone().now_or_never() {
            None => true,
            Some(opened) => opened.is_ok_and(|session| session.is_alive()),
        }
    }

    /// Whether the session is still opening, or a call holds it too.
    fn is_busy(&self) -> bool {
        match self.session.peek() {
            None => true,
            Some(opened) => opened.as_ref().is_ok_and(|session| Arc::strong_count(session) > 1),
        }
    }
}
