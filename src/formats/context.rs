use super::{claude_code::Sessions, pi::PiSession};

/// What the earlier records of an input have shown, in the formats whose lines depend on each other.
#[derive(Clone, Debug, Default)]
pub struct InputContext {
    pub sessions: Sessions,
    pub(super) pi_session: Option<PiSession>,
}

impl InputContext {
    /// While it is empty, the input's records can be parsed in any order.
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.pi_session.is_none()
    }
}
