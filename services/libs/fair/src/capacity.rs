//! How much of a bounded resource one flow may hold.
//!
//! A flow may take another slot while it holds less than a multiple of what is still free. Alone,
//! a user gets seven eighths. When several are busy they meet the same threshold, so their shares
//! become equal as slots are given back. Network switches share their buffers in this way, under
//! the name of dynamic thresholds.

const USER_FACTOR: usize = 7;
const TENANT_FACTOR: usize = 15;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub slots: usize,
    /// This many slots are only for tenants that hold none, and as many again for such users.
    pub reserve: usize,
}

/// The slots in use: in all, by a flow's tenant, and by the flow itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub total: usize,
    pub by_tenant: usize,
    pub by_user: usize,
}

impl Capacity {
    /// With a reserve of one slot in 64.
    pub const fn of(slots: usize) -> Self {
        Self { slots, reserve: slots / 64 }
    }

    pub fn has_room(self, held: Held) -> bool {
        let free = self.slots.saturating_sub(held.total);
        let is_modest = |own: usize, factor: usize, reserve: usize| {
            own == 0 || own < factor.saturating_mul(free.saturating_sub(reserve))
        };
        free > 0
            && is_modest(held.by_tenant, TENANT_FACTOR, self.reserve)
            && is_modest(held.by_user, USER_FACTOR, 2 * self.reserve)
    }
}
