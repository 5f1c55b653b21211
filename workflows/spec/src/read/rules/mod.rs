//! Rules that span fields. Each is something that Azure would refuse, found before any call is made.

mod group;
mod guest;
mod hardware;
mod policy;

use super::{Draft, Reader};
use crate::catalog::group::IS_WINDOWS;
use crate::catalog::{extensions, network, os};
use crate::field::{Field, ResourceType};

pub fn check(spec: &Draft, kind: ResourceType, reader: &mut Reader<'_>) {
    let mut rules = Rules { spec, kind, reader };
    if kind == ResourceType::Group {
        return rules.group();
    }
    rules.flexible();
    rules.upgrades();
    rules.spot();
    rules.placement();
    rules.identity();
    rules.login();
    rules.computer_name();
    rules.agent();
    rules.certificates();
    rules.extensions();
    rules.image();
    rules.os_disk();
    rules.data_disks();
    rules.network();
}

struct Rules<'r, 'a> {
    spec: &'r Draft,
    kind: ResourceType,
    reader: &'r mut Reader<'a>,
}

impl Rules<'_, '_> {
    /// Refuses `field` of the spec if `broken`. Each `{}` in `rule` is the name of one of `others`.
    fn refuse(&mut self, broken: bool, field: &Field, rule: &str, others: &[&Field]) {
        self.refuse_in(self.spec, broken, field, rule, others);
    }

    /// As [`Self::refuse`], for a field of a list item.
    fn refuse_in(&mut self, scope: &Draft, broken: bool, field: &Field, rule: &str, others: &[&Field]) {
        if broken {
            let place =
                scope.written_at(field).cloned().unwrap_or_else(|| scope.place.child(self.name(field)));
            let rule = self.phrase(rule, others);
            self.reader.problems.add(&place, rule);
        }
    }

    fn warn(&mut self, doubtful: bool, field: &Field, advice: &str, others: &[&Field]) {
        if doubtful {
            let warning = format!("{}: {}", self.name(field), self.phrase(advice, others));
            self.reader.warnings.push(warning);
        }
    }

    fn phrase(&self, rule: &str, others: &[&Field]) -> String {
        let names = others.iter().map(|other| format!("`{}`", self.name(other)));
        names.fold(rule.to_owned(), |rule, name| rule.replacen("{}", &name, 1))
    }

    fn name(&self, field: &Field) -> &'static str {
        field.name(self.kind, self.is_windows())
    }

    fn is_legacy(&self) -> bool {
        self.kind == ResourceType::Legacy
    }

    fn is_windows(&self) -> bool {
        if self.kind == ResourceType::Group {
            return self.spec.is(&IS_WINDOWS, true);
        }
        self.spec.is(&os::SYSTEM, "Windows") || self.spec.within(os::WINDOWS_PROFILE).next().is_some()
    }

    fn has_health_extension(&self) -> bool {
        let reports = |e: &Draft| e.text(&extensions::TYPE).is_none_or(extensions::reports_health);
        self.spec.items(&extensions::LIST).iter().any(reports)
    }

    fn has_health_source(&self) -> bool {
        self.spec.has(&network::HEALTH_PROBE) || self.has_health_extension()
    }
}
