//! The commands that need neither Azure nor a store.

use std::path::Path;

use rollset_spec::{AnyRequest, Converted, MAX_CONVERT_BYTES, Request};
use serde_json::json;

use crate::cli::input;
use crate::cli::output::{self, Output};
use crate::console;
use crate::error::{Error, Exit, Result};

pub fn validate(requests: &[AnyRequest], output: Output) -> Result<Exit> {
    let row = |request: &AnyRequest| {
        let warnings = of_set(request).map_or(&[][..], |request| &request.warnings);
        json!({ "target": request.target_id(), "warnings": warnings })
    };
    let rows: Vec<_> = requests.iter().map(row).collect();
    output.print(&json!({ "valid": true, "requests": rows }), || {
        requests
            .iter()
            .map(|request| format!("valid: {}", request.target_id()))
            .collect::<Vec<_>>()
            .join("\n")
    })?;
    Ok(Exit::Success)
}

fn of_set(request: &AnyRequest) -> Option<&Request> {
    if let AnyRequest::Set(request) = request { Some(request) } else { None }
}

pub fn render(requests: &[AnyRequest]) -> Result<Exit> {
    let bodies: Vec<_> = requests.iter().filter_map(of_set).filter_map(Request::render).collect();
    if bodies.is_empty() {
        return Err(Error::usage("there is nothing to render: no request has a spec"));
    }
    Output { json: true, summary: None }.print_each(&bodies, |_| String::new())?;
    Ok(Exit::Success)
}

pub fn schema() -> Result<Exit> {
    output::print_json(&rollset_spec::schema())?;
    Ok(Exit::Success)
}

pub fn convert(path: &Path, subscription: Option<&str>, output: Output) -> Result<Exit> {
    let converted =
        input::parsed(path, MAX_CONVERT_BYTES, |bytes| rollset_spec::convert(bytes, subscription))?;
    print_requests(&converted, output)
}

/// Prints requests in a form that every other command reads.
pub fn print_requests(converted: &[Converted], output: Output) -> Result<Exit> {
    converted.iter().flat_map(|one| &one.warnings).for_each(console::warn);
    if output.json {
        let requests: Vec<_> = converted.iter().map(|one| &one.request).collect();
        output.print_each(&requests, |_| String::new())?;
    } else {
        console::print(&converted.iter().map(Converted::to_yaml).collect::<Vec<_>>().join("---\n"))?;
    }
    Ok(Exit::Success)
}

pub fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    console::print(&crate::cli::args::help::completions(shell))?;
    Ok(Exit::Success)
}
