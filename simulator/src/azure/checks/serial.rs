//! Boot diagnostics: signed URLs, and the page blob that holds a guest's serial log.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::history::{History, Period};
use super::intervention::AppendSerialLog;
use super::route::BLOBS;
use crate::azure::error::ArmError;
use crate::azure::image::Defect;
use crate::azure::intervention::Outcome;
use crate::azure::route::Incoming;
use crate::azure::{Azure, ServeResult};
use crate::http::Response;
use crate::random::Random;
use crate::time;

const LOG: &str = "serialconsole.log";
const SCREENSHOT: &str = "screenshot.bmp";
const PAGE_BYTES: usize = 512;

const OK: &str = "[\x1b[0;32m  OK  \x1b[0m]";
const FAILED: &str = "[\x1b[0;1;31mFAILED\x1b[0m]";

/// What the guest itself has written to its console.
fn console(guest: &History, period: &Period, now: Timestamp) -> String {
    let (state, host) = (&period.state, &guest.identity.computer_name);
    let mut lines = vec![
        "\x1b[2J\x1b[H[    0.000000] Linux version 6.8.0-azure".to_owned(),
        format!("[    0.412000] Booting {host} from {}", state.image),
    ];
    let network = format!("{OK} Reached target Network is Online.");
    let started = format!("{OK} Started app.service.");
    lines.extend(match state.defect {
        Some(Defect::FailsProvisioning) => {
            vec!["[    2.031000] Kernel panic - not syncing: VFS: Unable to mount root fs".to_owned()]
        }
        Some(Defect::FailsExtension) => {
            vec![network, format!("{FAILED} waagent: Enable failed: exit status 1")]
        }
        Some(Defect::Unhealthy) => vec![network, format!("{FAILED} Failed to start app.service.")],
        None if state.serves.as_ref().is_some_and(|serves| serves.end <= now) => {
            vec![network, started, "Out of memory: Killed process 812 (app)".to_owned()]
        }
        None => vec![network, started, format!("{host} login:")],
    });
    lines.join("\r\n") + "\r\n"
}

fn storage_error(incoming: &Incoming, status: u16, code: &str) -> Response {
    let body = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>{code}</Code></Error>");
    let body = if incoming.request.method == "HEAD" { Vec::new() } else { body.into_bytes() };
    Response { body, ..Response::empty(status) }
        .with_header("content-type", "application/xml")
        .with_header("x-ms-error-code", code)
}

/// The first and last byte of `bytes=start-end` or `bytes=start-`, the only two forms that Blob Storage reads.
fn byte_range(header: &str) -> Option<(usize, usize)> {
    let (first, last) = header.strip_prefix("bytes=")?.split_once('-')?;
    let (first, last) = (first.parse().ok()?, if last.is_empty() { usize::MAX } else { last.parse().ok()? });
    (first <= last).then_some((first, last))
}

fn download(incoming: &Incoming, mut blob: Vec<u8>) -> Response {
    let (request, size) = (&incoming.request, blob.len().max(1).next_multiple_of(PAGE_BYTES));
    blob.resize(size, 0);
    let range = match request.header("x-ms-range").map(byte_range) {
        Some(None) => return storage_error(incoming, 400, "InvalidHeaderValue"),
        Some(range) => range,
        // As HTTP allows, a `Range` that the server does not understand is ignored.
        None => request.header("range").and_then(byte_range),
    };
    let response = match range {
        _ if request.method == "HEAD" => Response::empty(200),
        None => Response { body: blob, ..Response::empty(200) },
        Some((first, _)) if first >= size => {
            return storage_error(incoming, 416, "InvalidRange")
                .with_header("content-range", format!("bytes */{size}"));
        }
        Some((first, last)) => {
            let last = last.min(size - 1);
            Response { body: blob[first..=last].to_vec(), ..Response::empty(206) }
                .with_header("content-range", format!("bytes {first}-{last}/{size}"))
        }
    };
    let length = if response.status == 206 { response.body.len() } else { size };
    response
        .with_header("content-length", length.to_string())
        .with_header("content-type", "application/octet-stream")
        .with_header("accept-ranges", "bytes")
        .with_header("x-ms-blob-type", "PageBlob")
}

impl Azure {
    pub(in crate::azure) fn append_serial_log(&mut self, append: AppendSerialLog) -> Outcome {
        let selector = self.selector(append.image, append.set.as_deref(), append.instance.as_deref())?;
        self.checks.appended_logs.push((selector.on_present_disk(&self.world), append.text));
        Ok(())
    }

    fn signature(&self, vm_id: &str, name: &str, expiry: &str) -> String {
        Random::derived(self.world.settings.seed, &[vm_id, name, expiry].map(str::as_bytes)).alphanumeric(43)
            + "="
    }

    pub(super) fn boot_diagnostics(&self, incoming: &Incoming, id: &str) -> ServeResult {
        const LIFETIME: &str = "sasUriExpirationTimeInMinutes";
        let machine = self.machine(id)?;
        let minutes = incoming.query(LIFETIME).map_or(Some(120), |minutes| minutes.parse().ok());
        let minutes = minutes.filter(|minutes| (1..=1440).contains(minutes));
        let minutes =
            minutes.ok_or_else(|| ArmError::invalid(LIFETIME, "The time must be from 1 to 1440 minutes."))?;
        if !machine.has_boot_diagnostics {
            return Err(ArmError::not_allowed("Boot diagnostics is not enabled for this VM."));
        }
        let expiry = time::zulu(time::after(self.world.now, Duration::from_mins(minutes)));
        let url = |name| {
            let signature = self.signature(&machine.vm_id, name, &expiry);
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([
                    ("sv", "2018-03-28"),
                    ("sr", "b"),
                    ("sig", &signature),
                    ("se", &expiry),
                    ("sp", "r"),
                ])
                .finish();
            format!("{}/{BLOBS}/{}/{name}?{query}", incoming.origin(), machine.vm_id)
        };
        let body =
            json!({ "consoleScreenshotBlobUri": url(SCREENSHOT), "serialConsoleLogBlobUri": url(LOG) });
        Ok(Response::of(200, &body).into())
    }

    pub(super) fn blob(&self, incoming: &Incoming, vm_id: &str, name: &str) -> Response {
        let (now, expiry) = (self.world.now, incoming.query("se").unwrap_or_default());
        let is_signed =
            incoming.query("sig").is_some_and(|given| given == self.signature(vm_id, name, &expiry));
        let is_current = expiry.parse().is_ok_and(|expiry: Timestamp| now < expiry);
        if !is_signed || !is_current || incoming.request.header("authorization").is_some() {
            return storage_error(incoming, 403, "AuthenticationFailed");
        }
        let Some((guest, period)) =
            self.world.guests.get(vm_id).and_then(|guest| Some((guest, guest.at(now)?)))
        else {
            return storage_error(incoming, 404, "BlobNotFound");
        };
        // Nothing says when a reimage erases the log, so a client must have read it before the start.
        let is_erased = self.machine(&guest.identity.id).is_ok_and(|machine| machine.is_losing_disk);
        if name != LOG || is_erased {
            return download(incoming, Vec::new());
        }
        let mut log = console(guest, period, now);
        let appended =
            self.checks.appended_logs.iter().filter(|(selector, _)| selector.matches(guest, period));
        log.extend(appended.map(|(_, text)| text.as_str()));
        download(incoming, log.into_bytes())
    }
}
