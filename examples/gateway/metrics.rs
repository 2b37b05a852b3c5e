//! The gateway's Prometheus metrics.

use std::sync::Arc;

use nextfree::Keyed;
use nextfree::middleware::{ClientKey, Decision};
use prometheus::{IntCounterVec, Opts, PullingGauge, Registry, TextEncoder};

use crate::Result;

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    decisions: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("gateway".into()), None)?;
        let options = Opts::new("decisions_total", "Requests, by rule and outcome");
        let decisions = IntCounterVec::new(options, &["rule", "outcome"])?;
        registry.register(Box::new(decisions.clone()))?;
        Ok(Self { registry, decisions })
    }

    pub fn hook(&self) -> impl Fn(&Decision<'_>) + use<> {
        let decisions = self.decisions.clone();
        move |decision| {
            decisions.with_label_values(&[decision.rule, decision.outcome.label()]).inc()
        }
    }

    pub fn watch_table(&self, table: Arc<Keyed<ClientKey>>) -> Result<()> {
        self.gauge("keys", "Clients in the table", &table, |it| it.len() as u64)?;
        self.gauge("evicted_keys", "Clients pushed out of the table", &table, |it| it.evicted())?;
        self.gauge("overflowed_keys", "Throttled keys that were pushed out", &table, |it| {
            it.overflowed()
        })
    }

    #[cfg(feature = "redis")]
    pub fn watch_redis(&self, store: nextfree::redis::Store) -> Result<()> {
        self.gauge("redis_degraded", "1 while limiting locally", &store, |it| {
            it.is_degraded().into()
        })?;
        self.gauge("redis_evicting", "1 while Redis evicts keys", &store, |it| {
            it.is_evicting().into()
        })?;
        self.gauge("redis_round_trips", "Round trips to Redis", &store, |it| it.round_trips())
    }

    fn gauge<T>(&self, name: &str, help: &str, source: &T, read: fn(&T) -> u64) -> Result<()>
    where
        T: Clone + Send + Sync + 'static,
    {
        let source = source.clone();
        let gauge = PullingGauge::new(name, help, Box::new(move || read(&source) as f64))?;
        Ok(self.registry.register(Box::new(gauge))?)
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
