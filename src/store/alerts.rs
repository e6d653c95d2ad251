//! The `alerts` table: the history of alerts, and the outbox of those not yet delivered.

use super::{
    error::Result,
    sql::{define_row, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::Micros;

pub struct NewAlert {
    /// Identifies the condition. An alert with a known name is not raised again.
    pub name: String,
    /// `None` for an alert that is recorded but not sent.
    pub message: Option<String>,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct DueAlert {
    pub name: String,
    pub message: String,
    pub attempts: i64,
}

define_row! {
    pub(super) struct AlertRow in "alerts" {
        name: String,
        message: String,
        raised_at: i64,
        attempts: i64,
        next_try_at: Option<i64>,
    }
}

impl ReadTransaction {
    pub async fn is_alert_raised(&mut self, name: &str) -> Result<bool> {
        Ok(self.inner.fetch_integer(sql!("SELECT raised_at FROM alerts WHERE name = ?", name)).await?.is_some())
    }

    /// The oldest alert that is due. `None` while the webhook is paused.
    pub async fn find_due_alert(&mut self, now: Micros) -> Result<Option<DueAlert>> {
        let text = "SELECT name, message, attempts FROM alerts, webhook_state \
                    WHERE next_try_at <= ? AND paused_until <= ? ORDER BY raised_at, name LIMIT 1";
        Ok(self.inner.fetch_all(sql!(text, now, now)).await?.pop())
    }
}

impl WriteTransaction {
    pub async fn insert_alerts(&mut self, alerts: Vec<NewAlert>, now: Micros) -> Result<()> {
        let to_row = |alert: NewAlert| AlertRow {
            name: alert.name,
            next_try_at: alert.message.is_some().then_some(now),
            message: alert.message.unwrap_or_default(),
            raised_at: now,
            attempts: 0,
        };
        self.inner.insert_rows(alerts.into_iter().map(to_row).collect(), "ON CONFLICT DO NOTHING").await.map(drop)
    }

    /// Deletes an alert that is no longer due, so that it can be raised again.
    pub async fn delete_delivered_alert(&mut self, name: &str) -> Result<()> {
        self.inner.execute(sql!("DELETE FROM alerts WHERE name = ? AND next_try_at IS NULL", name)).await.map(drop)
    }

    /// Counts a delivery attempt, and keeps other servers from making one until `lease_end`.
    pub async fn lease_alert(&mut self, name: &str, lease_end: Micros) -> Result<()> {
        let text = "UPDATE alerts SET attempts = attempts + 1, next_try_at = ? WHERE name = ?";
        self.inner.execute(sql!(text, lease_end, name)).await.map(drop)
    }

    /// No alert is due before `until`, on any server. A longer pause is not shortened.
    pub async fn pause_webhook(&mut self, until: Micros) -> Result<()> {
        let text = "UPDATE webhook_state SET paused_until = ? WHERE paused_until < ?";
        self.inner.execute(sql!(text, until, until)).await.map(drop)
    }

    pub async fn schedule_alert(&mut self, name: &str, next_try_at: Option<Micros>) -> Result<()> {
        self.inner.execute(sql!("UPDATE alerts SET next_try_at = ? WHERE name = ?", next_try_at, name)).await.map(drop)
    }
}
