//! Which of an agent's users get which release.

use std::sync::Arc;

use reins_proto::v1::{Release, ReleaseState};

use crate::text::digest;

#[derive(Clone, Default)]
pub struct Rollout {
    /// The agent's applied version when the rollout was set, or zero if it had only drafts.
    pub applied_version: i64,
    /// What users outside a share get. Without it, they get what is applied.
    pub live: Option<Arc<Release>>,
    pub candidate: Option<Arc<Release>>,
    /// The candidate's share of the users.
    pub percent: i32,
}

impl Rollout {
    pub fn is_empty(&self) -> bool {
        self.live.is_none() && self.candidate.is_none()
    }

    /// The candidate first.
    pub fn releases(&self) -> impl Iterator<Item = &Arc<Release>> {
        self.candidate.iter().chain(&self.live)
    }

    /// The release that a user gets.
    ///
    /// The hash that places a user covers the live release, not the candidate. So a wider share or
    /// a corrected candidate keeps its users, and the next rollout starts with other users.
    pub fn release_for(&self, tenant: &str, user: &str) -> Option<&Arc<Release>> {
        let is_drawn = |candidate: &&Arc<Release>| {
            let key = serde_json::json!([tenant, candidate.agent, number(&self.live), user]);
            let lot =
                digest(&key.to_string()).first_chunk().map_or(0, |it| u32::from_be_bytes(*it));
            ((lot % 100) as i32) < self.percent
        };
        self.candidate.as_ref().filter(is_drawn).or(self.live.as_ref())
    }

    /// A stored release, with the state and the share that this rollout gives it.
    pub fn show(&self, mut release: Release) -> Release {
        if release.number == number(&self.candidate) {
            release.set_state(ReleaseState::Candidate);
            release.percent = self.percent;
        } else if release.number == number(&self.live) {
            release.set_state(ReleaseState::Live);
            release.percent = 100 - self.percent;
        }
        release
    }
}

/// Zero stands for no release.
pub fn number(release: &Option<Arc<Release>>) -> i64 {
    release.as_ref().map_or(0, |release| release.number)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn drawn(live: i64, candidate: i64, percent: i32) -> HashSet<usize> {
        let release =
            |number| Some(Arc::new(Release { number, agent: "shop".into(), ..Default::default() }));
        let rollout = Rollout {
            applied_version: 1,
            live: release(live),
            candidate: release(candidate),
            percent,
        };
        let is_drawn = |user: &usize| {
            rollout.release_for("acme", &format!("u{user}")).unwrap().number == candidate
        };
        (0..10_000).filter(is_drawn).collect()
    }

    #[test]
    fn a_share_has_its_size_and_keeps_its_users_until_it_is_live() {
        let first = drawn(1, 2, 10);
        assert!((900..1100).contains(&first.len()), "{}", first.len());
        assert!(drawn(1, 2, 50).is_superset(&first));
        assert_eq!(drawn(1, 3, 10), first);
        assert!(drawn(3, 4, 10).intersection(&first).count() < 150);
    }
}
