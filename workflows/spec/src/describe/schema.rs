//! The JSON Schema.

use serde_json::{Map, Value, json};

use crate::field::block::{Block, Content, Entry};
use crate::field::{Dialect, Field, Format, Kind, ResourceType};
use crate::request::{envelope, rollout};
use crate::secret::SecretKind;
use crate::{Rollout, catalog, json};

/// The JSON Schema of a request file, for completion in editors.
///
/// The schema has each key, its type and its choices. Rules that span fields are left to [`read`](crate::read()),
/// which is also more forgiving of case and of quotes.
pub fn schema() -> Value {
    let mut schema =
        Schema { definitions: Map::new(), kind: ResourceType::Linux, dialect: Dialect::Terraform };
    let mut request = schema.object(&envelope::BLOCK, "request");
    let mut keys = schema.object(&rollout::BLOCK, "rollout");
    for (key, default) in json::members(&json!(Rollout::default())) {
        keys["properties"][key]["default"] = default.clone();
    }
    schema.definitions.insert("rollout".into(), keys);
    request["properties"][envelope::ROLLOUT.path]["anyOf"] = json!([pointer("rollout"), { "type": "null" }]);

    schema.definitions["request.waves"]["properties"][envelope::ROLLOUT.path]["anyOf"] =
        request["properties"][envelope::ROLLOUT.path]["anyOf"].clone();

    let mut names = Vec::new();
    let mut cases = by_action();
    for kind in ResourceType::NAMED {
        let pulumi = kind.pulumi_names();
        let dialects = [(Dialect::Terraform, &[kind.terraform_name()][..]), (Dialect::Pulumi, pulumi)];
        for (dialect, own_names) in dialects.into_iter().filter(|(_, names)| !names.is_empty()) {
            schema.kind = kind;
            schema.dialect = kind.dialect_when_named_in(dialect);
            let spec = schema.define(catalog::arguments(kind), &own_names[0].replace(':', "_"));
            cases.push(json!({
                "if": { "properties": { "type": { "enum": own_names } }, "required": ["type"] },
                "then": { "properties": { "spec": spec } },
            }));
            names.extend_from_slice(own_names);
        }
    }
    request["properties"][envelope::TYPE.path] = json!({ "description": envelope::TYPE.doc, "enum": names });
    request["allOf"] = cases.into();

    let mut definitions = schema.definitions;
    definitions.insert("request".into(), request);
    definitions.insert("unset".into(), json!({ "enum": [null, ""] }));
    let env = only_key("env", "An environment variable, which the command line reads.");
    let file = only_key("file", "A file, which the command line reads.");
    definitions.insert("reference".into(), json!({ "anyOf": [env, file] }));
    definitions.insert("key_vault_secret".into(), only_key("key_vault_secret", "A Key Vault secret's URL."));
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rollset request",
        "if": { "type": "array" },
        "then": { "items": pointer("request") },
        "else": pointer("request"),
        "definitions": definitions,
    })
}

/// The keys that each action needs, and those that it does not take.
fn by_action() -> Vec<Value> {
    let case = |action: &&str| {
        let (own, foreign): (Vec<_>, Vec<_>) =
            envelope::KEYS.iter().partition(|key| key.actions.contains(action));
        let required: Vec<_> = own.iter().filter(|key| key.is_required).map(|key| key.field.path).collect();
        let block = |key: &&envelope::Key| key.field.path.split('.').next();
        // An action may take only some of a block's keys.
        let names =
            foreign.iter().filter(|key| own.iter().all(|it| block(it) != block(key))).filter_map(block);
        let refused: Value = names.map(|name| (name, json!({ "type": "null" }))).collect();
        let stated: &[&str] = if *action == envelope::DEFAULT_ACTION { &[] } else { &["action"] };
        json!({
            "if": { "properties": { "action": { "const": action } }, "required": stated },
            "then": { "required": required, "properties": refused },
        })
    };
    envelope::ACTIONS.iter().map(case).collect()
}

fn pointer(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn only_key(key: &str, description: &str) -> Value {
    json!({
        "type": "object",
        "properties": { key: { "type": "string", "description": description } },
        "required": [key],
        "additionalProperties": false,
    })
}

struct Schema {
    definitions: Map<String, Value>,
    kind: ResourceType,
    dialect: Dialect,
}

impl Schema {
    fn define(&mut self, block: &Block, name: &str) -> Value {
        let object = self.object(block, name);
        self.definitions.insert(name.to_owned(), object);
        pointer(name)
    }

    fn object(&mut self, block: &Block, name: &str) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        let mut required_somehow = Vec::new();
        for entry in &block.entries {
            let property = self.property(entry, &format!("{name}.{}", entry.name));
            properties.extend(self.names(entry).into_iter().map(|name| (name, property.clone())));
            if entry.is_required && !entry.is_alias {
                let names: Vec<String> = block.names_for(entry).flat_map(|entry| self.names(entry)).collect();
                match &names[..] {
                    [only] => required.push(only.clone()),
                    _ => required_somehow.push(json!({
                        "anyOf": names.iter().map(|name| json!({ "required": [name] })).collect::<Value>(),
                    })),
                }
            }
        }
        let mut object = json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        });
        if !required_somehow.is_empty() {
            object["allOf"] = required_somehow.into();
        }
        object
    }

    fn names(&self, entry: &Entry) -> Vec<String> {
        let mut names = vec![entry.name.to_owned()];
        if self.dialect == Dialect::Pulumi {
            names.extend(entry.pulumi_names.iter().filter(|name| *name != entry.name).cloned());
        }
        names
    }

    fn property(&mut self, entry: &Entry, name: &str) -> Value {
        let mut property = match &entry.content {
            Content::Value(field, _) => value(field),
            Content::Block(block) | Content::List(_, block) => {
                let item = self.define(block, name);
                let mut list = json!({ "type": "array", "items": item });
                if entry.field().is_none() {
                    list["maxItems"] = 1.into();
                }
                json!({ "anyOf": [item, list, { "type": "null" }] })
            }
        };
        if let Some(field) = entry.field() {
            property["description"] = field.doc.into();
        }
        if let Some(default) = entry.default_in(self.kind) {
            property["default"] = default;
        }
        property
    }
}

fn value(field: &Field) -> Value {
    // YAML reads an unquoted version or zone as a number.
    let text = json!({ "type": ["string", "number"] });
    let list_of = |forms: Value| json!({ "type": "array", "items": { "anyOf": forms } });
    let own = match field.kind {
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Int(least, most) => json!({ "type": "integer", "minimum": least, "maximum": most }),
        Kind::Size(_, most) => json!({ "type": "integer", "minimum": 0, "maximum": most }),
        Kind::Price => json!({ "type": "number", "minimum": -1 }),
        Kind::Decimal => json!({ "type": "number" }),
        Kind::Choice(choices) => json!({ "enum": choices }),
        Kind::Sequence(Format::DnsLabel) => list_of(json!([text, pointer("reference"), pointer("unset")])),
        Kind::Set(_) | Kind::Sequence(_) => list_of(json!([text, pointer("reference")])),
        Kind::Tags | Kind::Secrets(_) => json!({ "type": "object" }),
        Kind::Json | Kind::Secret(SecretKind::Settings) => json!({ "type": ["object", "string"] }),
        Kind::Text(_) | Kind::Secret(_) => text,
        Kind::List(_) | Kind::Output | Kind::Section => return json!({}),
    };
    let vault = matches!(field.kind, Kind::Secret(_)).then(|| pointer("key_vault_secret"));
    let forms = [own].into_iter().chain(vault).chain([pointer("reference"), pointer("unset")]);
    json!({ "anyOf": forms.collect::<Value>() })
}
