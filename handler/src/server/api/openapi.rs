//! The API's description: `openapi.yaml`, with the request schema that `rollset schema` prints.

use serde_json::Value;

use super::{Kind, Problem};

pub(super) fn document() -> Result<Value, Problem> {
    let failed = |error: &dyn std::fmt::Display| Problem::new(Kind::Failed, format!("openapi.yaml: {error}"));
    let mut document: Value =
        serde_saphyr::from_str(include_str!("openapi.yaml")).map_err(|error| failed(&error))?;
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();

    let mut requests = rollset_spec::schema();
    requests.as_object_mut().map(|schema| schema.remove("$schema"));
    let moved =
        requests.to_string().replace("\"#/definitions/", "\"#/components/schemas/Requests/definitions/");
    document["components"]["schemas"]["Requests"] =
        serde_json::from_str(&moved).map_err(|error| failed(&error))?;
    Ok(document)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::super::{ROOT, ROUTES};
    use super::*;

    #[test]
    fn the_document_has_each_route_with_its_roles_and_parameters_and_no_other() {
        let document = document().unwrap();
        let mut described = BTreeMap::new();
        for (path, operations) in document["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                let parameters = parameters
                    .map(|it| it["$ref"].as_str().map_or(it, |to| document.pointer(&to[1..]).unwrap()));
                let names: Vec<_> =
                    parameters.filter(|it| it["in"] == "query").map(|it| &it["name"]).collect();
                described.insert(
                    format!("{} {path}", method.to_uppercase()),
                    json!([operation["x-roles"], names]),
                );
            }
        }
        let real = ROUTES.map(|(method, path, route, parameters)| {
            (format!("{method} {ROOT}{path}"), json!([route.roles(), parameters]))
        });
        assert_eq!(described, real.into());
    }
}
