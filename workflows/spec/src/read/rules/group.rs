//! Rules on the inputs of a group of plain VMs.

use std::collections::{HashMap, HashSet};

use secrecy::ExposeSecret;
use serde_json::Value;

use super::Rules;
use super::guest::{RESERVED, is_reserved};
use crate::Secret;
use crate::catalog::group::{
    CERTIFICATE_STORE, CERTIFICATES, DATA_DISKS, DNS_LABELS, EXTRA_DISK_NAME, EXTRA_DISKS, HOSTNAME,
    IDENTITY_IDS, IDENTITY_TYPE, IMAGE, INSTANCES, IP_ALLOCATION, IP_SKU, KEYS, MARKETPLACE_IMAGE, PASSWORD,
    PORT, PUBLIC_IPS, SIMPLE_IMAGE, SOURCES, USERNAME, USES_KEYS,
};
use crate::field::Field;
use crate::group::formats;
use crate::group::images::{self, Support};
use crate::read::draft::Parsed;

/// The most data disks that the largest VM sizes take.
const MAX_DISKS_EACH: u64 = 64;

/// The most disks in a group. Every poll lists and compares each of them.
const MAX_DISKS: u64 = 1000;

impl Rules<'_, '_> {
    pub(super) fn group(&mut self) {
        self.group_image();
        self.group_guest();
        self.group_account();
        self.group_disks();
        self.group_network();
    }

    fn count(&self, field: &Field) -> u64 {
        self.spec.value(field).and_then(Value::as_u64).unwrap_or(0)
    }

    fn group_image(&mut self) {
        let spec = self.spec;
        if spec.has(&IMAGE) || spec.is_unknown(&SIMPLE_IMAGE) {
            return;
        }
        let [publisher, offer, sku, _] = &MARKETPLACE_IMAGE;
        if let Some(missing) = [publisher, offer, sku].into_iter().find(|part| !spec.has(part)) {
            let rule = "is required unless {} or {} names the image; give one of them";
            return self.refuse(true, missing, rule, &[&IMAGE, &SIMPLE_IMAGE]);
        }
        if spec.written_at(sku).is_some() {
            return;
        }
        let Some(simple) = spec.text(&SIMPLE_IMAGE).and_then(images::named) else { return };
        let urn = simple.urn.join(":");
        let parts = [publisher, offer, sku];
        match simple.support {
            Support::Current => {}
            Support::EndOfLife(other) => {
                let advice =
                    format!("means {urn}, which is past its support; prefer {other}, as {{}}, {{}} and {{}}");
                self.warn(true, &SIMPLE_IMAGE, &advice, &parts);
            }
            Support::Withdrawn(other) => {
                let rule = format!(
                    "means {urn}, which Azure no longer offers; use {other}, as {{}}, {{}} and {{}}. \
                     To adopt VMs that run the old image, give that in the same way"
                );
                self.refuse(true, &SIMPLE_IMAGE, &rule, &parts);
            }
        }
    }

    fn group_guest(&mut self) {
        let spec = self.spec;
        if self.is_windows() {
            self.refuse(!spec.has(&PASSWORD), &PASSWORD, "is required on Windows; give it a value", &[]);
            let host = spec.text(&HOSTNAME).unwrap_or_default();
            let last = format!("{host}-{}", self.count(&INSTANCES).max(1).saturating_sub(1));
            let rule = "must leave room for `-` and the VM's number in a Windows computer name, which has at most \
                        15 letters, digits and hyphens; shorten it";
            self.refuse(last.len() > 15 || last.contains('.'), &HOSTNAME, rule, &[]);
        } else if spec.is(&USES_KEYS, true) {
            let rule = "is required while {} is true and no key file is read; add a key, or allow passwords";
            self.refuse(!spec.has(&KEYS), &KEYS, rule, &[&USES_KEYS]);
        } else if spec.is(&USES_KEYS, false) {
            let rule = "is required unless {} is true; give it a value";
            self.refuse(!spec.has(&PASSWORD), &PASSWORD, rule, &[&USES_KEYS]);
        }
        self.certificate_stores(spec.items(&CERTIFICATES), &CERTIFICATE_STORE);
        self.identity_ids(&IDENTITY_TYPE, &IDENTITY_IDS);
    }

    /// A new user name or password replaces a VM, so Azure's own check would come after the VM was deleted.
    fn group_account(&mut self) {
        let spec = self.spec;
        let is_windows = self.is_windows();
        if let Some(name) = spec.text(&USERNAME) {
            self.refuse(is_reserved(name), &USERNAME, RESERVED, &[]);
            let longest = if is_windows { 20 } else { 64 };
            let is_unfit =
                name.chars().count() > longest || name.ends_with('.') || name.contains(['/', '\\', ':', '@']);
            let rule = format!(
                "must be at most {longest} characters, with no `/`, `\\`, `:` or `@`, and not end in `.`"
            );
            self.refuse(is_unfit, &USERNAME, &rule, &[]);
        }
        if let Some(Parsed::Secret(Secret::Inline(password))) = spec.parsed(&PASSWORD) {
            let password = password.expose_secret();
            let (least, most) = if is_windows { (8, 123) } else { (6, 72) };
            let sorts: [fn(char) -> bool; 4] =
                [char::is_lowercase, char::is_uppercase, char::is_numeric, |c| !c.is_alphanumeric()];
            let is_weak = sorts.into_iter().filter(|is| password.contains(*is)).count() < 3;
            let mix = "three of: small letters, capitals, digits, other signs";
            let rule = format!("must be {least} to {most} characters, with {mix}");
            let fits = (least..=most).contains(&password.chars().count());
            self.refuse(is_weak || !fits, &PASSWORD, &rule, &[]);
        }
    }

    fn group_disks(&mut self) {
        let spec = self.spec;
        let each = self.count(&DATA_DISKS) + spec.items(&EXTRA_DISKS).len() as u64;
        let rule = format!(
            "with {{}} comes to more than {MAX_DISKS_EACH} disks a VM, or {MAX_DISKS} in all; ask for fewer"
        );
        let too_many = each > MAX_DISKS_EACH || each * self.count(&INSTANCES).max(1) > MAX_DISKS;
        self.refuse(too_many, &DATA_DISKS, &rule, &[&EXTRA_DISKS]);
        let stem = format!(
            "{}-extradisk-{}-",
            spec.text(&HOSTNAME).unwrap_or_default(),
            self.count(&INSTANCES).max(1)
        );
        let mut names = HashMap::new();
        for disk in spec.items(&EXTRA_DISKS) {
            let Some(name) = disk.text(&EXTRA_DISK_NAME) else { continue };
            let rule = "makes a disk's name of more than 80 characters; shorten it";
            self.refuse_in(disk, stem.len() + name.len() > 80, &EXTRA_DISK_NAME, rule, &[]);
            // An exact repeat has been reported already.
            let differs_by_case =
                names.insert(name.to_lowercase(), name).is_some_and(|earlier| earlier != name);
            let rule = "repeats a name, since Azure ignores case; make them differ";
            self.refuse_in(disk, differs_by_case, &EXTRA_DISK_NAME, rule, &[]);
        }
    }

    fn group_network(&mut self) {
        let spec = self.spec;
        let is_mismatched = spec.is(&IP_SKU, "Standard") && spec.is(&IP_ALLOCATION, "Dynamic");
        self.refuse(is_mismatched, &IP_ALLOCATION, "must be `Static` for a `Standard` address", &[]);
        let advice = "Azure has retired `Basic`, so this can only describe addresses that exist";
        self.warn(spec.is(&IP_SKU, "Basic"), &IP_SKU, advice, &[]);

        let labels = spec.texts(&DNS_LABELS);
        let mut seen = HashSet::new();
        let mut used = labels.iter().cycle().zip(0..self.count(&PUBLIC_IPS)).map(|(label, _)| label);
        let is_repeated = used.any(|label| !label.is_empty() && !seen.insert(label));
        let rule = "would give two of the {} addresses one label; list a label or `null` for each";
        self.refuse(is_repeated, &DNS_LABELS, rule, &[&PUBLIC_IPS]);

        let mut ranges: Vec<_> =
            spec.texts(&SOURCES).iter().filter_map(|prefix| formats::range_of(prefix)).collect();
        ranges.sort_by_key(|range| *range.start());
        let is_mixed = ranges.windows(2).any(|pair| pair[0].start().is_ipv4() != pair[1].start().is_ipv4());
        self.refuse(is_mixed, &SOURCES, "mixes IPv4 and IPv6, which one rule cannot; keep one kind", &[]);
        let overlaps = ranges.windows(2).any(|pair| pair[1].start() <= pair[0].end());
        let rule = "has a range within another, which Azure refuses; keep the wider";
        self.refuse(overlaps, &SOURCES, rule, &[]);

        if spec.text(&PORT).is_some() {
            let rule = "is empty, so nobody could reach {}; list who may, or remove the port";
            self.refuse(!spec.has(&SOURCES), &SOURCES, rule, &[&PORT]);
            // The module opens the port to everyone by default. Here that has to be asked for.
            let rule = "needs {}; list who may reach the port, or `0.0.0.0/0` for everyone";
            self.refuse(spec.has(&SOURCES) && spec.written_at(&SOURCES).is_none(), &PORT, rule, &[&SOURCES]);
        }
    }
}
