//! Changing the settings of a running broker.
//!
//! The settings in force are those that the owner has configured, with the changes that requests have made. A request's
//! change is saved first and applied then, so one that is refused has had no effect.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::net::SocketAddr;

use bytes::Bytes;

use super::Administer;
use crate::broker::common::{Caller, Environment, Event, Refusal, ReplyTo, StartError};
use crate::broker::config::{BrokerConfig, ChangeError, Changes};
use crate::broker::work::{Log, Pending, SettingsChange, Step, save_then_answer};
use crate::storage::Error;
use crate::wire::json;

pub(crate) struct Settings {
    configured: BrokerConfig,
    changes: Changes,
    /// Whether the document may hold other changes than these.
    is_stale: bool,
    /// Whether a request's change is on its way to the store.
    is_saving: bool,
}

impl Settings {
    /// Puts the changes that an earlier run has saved into `env`, from which the other parts are then built.
    pub(crate) fn load(env: &mut Environment, documents: &BTreeMap<String, Bytes>) -> Result<Self, StartError> {
        let changes =
            Changes::load(documents).map_err(|error| StartError::Document { name: Changes::FILE_NAME, error })?;
        let mut settings = Self { configured: env.config.clone(), changes, is_stale: false, is_saving: false };
        settings.drop_outdated(env);
        for (key, change) in settings.changes.iter() {
            let (value, configured) = (change.value.clone(), change.instead_of.clone());
            env.events.push(Event::SavedSettingApplies { key: key.clone(), value, configured });
        }
        env.config = settings.changes.applied_to(&settings.configured);
        Ok(settings)
    }

    /// Brings the store in line with what [`load`](Self::load) has found.
    pub(crate) fn start(&mut self, env: &Environment, log: &mut Log) {
        let policy = env.config.store.retention_policy();
        if policy != self.configured.store.retention_policy() {
            log.set_retention(policy);
        }
        self.save_if_stale(log);
    }

    /// Takes the owner's new settings, as far as they need no restart.
    pub(crate) fn reconfigure(&mut self, parts: &mut Administer<'_>, config: &BrokerConfig) {
        self.configured.copy_live_settings(config);
        self.apply(parts, None);
    }

    /// Sets all of `pairs`, or none.
    pub(crate) fn change(
        &mut self,
        parts: &mut Administer<'_>,
        caller: &Caller,
        pairs: &[(String, String)],
    ) -> Result<(), Refusal> {
        caller.identity.check_admin("changing a setting")?;
        if self.is_saving {
            return Err(Refusal::busy("another change of settings is being saved"));
        }
        let mut changes = self.changes.clone();
        for (key, value) in pairs {
            changes.set(&self.configured, key, value).map_err(refusal)?;
        }
        if changes == self.changes {
            parts.log.after_sync(save_then_answer(parts.catalog, caller.reply_to));
            return Ok(());
        }
        self.is_saving = true;
        let content = json::to_vec(&changes);
        let step = Step::SettingsSync(Box::new(SettingsChange { changes, peer: caller.peer }));
        parts.log.save(Changes::FILE_NAME, content, Pending::Operation(caller.reply_to, step));
        Ok(())
    }

    /// Takes the end of the save that [`change`](Self::change) has begun.
    pub(crate) fn handle_saved(
        &mut self,
        parts: &mut Administer<'_>,
        to: ReplyTo,
        change: SettingsChange,
        result: Result<(), Error>,
    ) -> Result<(), Refusal> {
        self.is_saving = false;
        if let Err(error) = result {
            // The store would go on trying to save the change that is refused here.
            self.is_stale = true;
            self.save_if_stale(parts.log);
            return Err(Refusal::error(format_args!("nothing was changed, because it cannot be saved: {error}")));
        }
        self.changes = change.changes;
        self.apply(parts, Some(change.peer));
        // Slaves do not get the settings, so there is nothing for them to confirm.
        parts.log.after_sync(save_then_answer(parts.catalog, to));
        Ok(())
    }

    /// Puts the settings in force, also in each part that keeps a copy of one.
    fn apply(&mut self, parts: &mut Administer<'_>, peer: Option<SocketAddr>) {
        let Administer { env, catalog, clients, log, schedule, .. } = parts;
        self.drop_outdated(env);
        self.save_if_stale(log);
        let old = env.config.clone();
        env.config.copy_live_settings(&self.changes.applied_to(&self.configured));
        for (key, before, after) in old.differences(&env.config) {
            env.events.push(Event::SettingChanged { key, before, after, peer });
        }
        catalog.reconfigure(env.now, &old, &env.config);
        clients.reconfigure(&env.config);
        log.reconfigure(&old, &env.config);
        if old.transaction_check_interval != env.config.transaction_check_interval {
            schedule.transactions.plan_checks_anew(env);
        }
    }

    fn drop_outdated(&mut self, env: &mut Environment) {
        for (key, change) in self.changes.take_outdated(&self.configured).iter() {
            self.is_stale = true;
            let (value, configured) = (change.value.clone(), self.configured.value_of(key));
            env.events.push(Event::SavedSettingDropped { key: key.clone(), value, configured });
        }
    }

    /// This waits for a request's save, whose document it would replace.
    fn save_if_stale(&mut self, log: &mut Log) {
        if self.is_stale && !self.is_saving {
            self.is_stale = false;
            log.save(Changes::FILE_NAME, json::to_vec(&self.changes), Pending::Nothing);
        }
    }
}

fn refusal(error: ChangeError) -> Refusal {
    let remark = format!("nothing was changed: {error}");
    match error {
        ChangeError::Protected(_) => Refusal::forbidden(remark),
        _ => Refusal::error(remark),
    }
}
