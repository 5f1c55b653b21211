//! The HTTP API. Every reply that a [`Caller`] gets is held to the OpenAPI document that the server serves.

mod access;
mod checks;
mod page;
mod replies;
mod roles;
mod server;

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

use rollset_simulator::{Authentication, Host, HostSettings};
use serde_json::{Value, json};

use crate::common::{Handler, SCOPE, Store, World, assert_mentions, client, patiently, text};

pub const TOKEN: &str = "the-token-of-a-test";

#[derive(Clone)]
pub struct Caller {
    url: String,
    token: String,
    contract: Rc<Contract>,
}

pub struct Reply {
    status: u16,
    pub body: Value,
}

struct Contract {
    document: Value,
    compiler: RefCell<(boon::Compiler, boon::Schemas)>,
}

impl Contract {
    /// Clients must bear new members, but here an undescribed one is a fault in the document.
    fn new(document: Value) -> Self {
        fn close(schema: &mut Value, is_part_of_another: bool) {
            let is_object = schema.get("properties").is_some() || schema.get("allOf").is_some();
            if is_object && !is_part_of_another && schema.get("additionalProperties").is_none() {
                schema["unevaluatedProperties"] = json!(false);
            }
            for (key, inner) in schema.as_object_mut().into_iter().flatten() {
                match inner {
                    Value::Array(parts) => parts.iter_mut().for_each(|part| close(part, key == "allOf")),
                    inner => close(inner, false),
                }
            }
        }
        let mut closed = document.clone();
        let schemas = closed["components"]["schemas"].as_object_mut().unwrap();
        schemas
            .iter_mut()
            .filter(|(name, _)| *name != "Requests")
            .for_each(|(_, schema)| close(schema, false));
        let mut compiler = boon::Compiler::new();
        compiler.enable_format_assertions();
        compiler.add_resource("urn:api", closed).unwrap();
        Self { document, compiler: RefCell::new((compiler, boon::Schemas::new())) }
    }

    /// `part` is a response or a request body, within its operation.
    fn check(&self, method: &str, route: &str, part: &str, kind: &str, value: &Value) {
        let escape = |text: &str| text.replace('/', "~1");
        let at = format!("/paths/{}/{}/{part}", escape(&format!("/api/v1/{route}")), method.to_lowercase());
        assert!(self.document.pointer(&at).is_some(), "{at} is not described");
        let (compiler, schemas) = &mut *self.compiler.borrow_mut();
        let schema =
            compiler.compile(&format!("urn:api#{at}/content/{}/schema", escape(kind)), schemas).unwrap();
        schemas
            .validate(value, schema)
            .unwrap_or_else(|error| panic!("{method} {route}: {error:#}\n{value:#}"));
    }
}

impl Caller {
    pub async fn new(url: &str, token: &str) -> Self {
        let document = client().get(format!("{url}/api/v1/openapi.json")).bearer_auth(token).send();
        let document = patiently("the document", document).await.unwrap().error_for_status().unwrap();
        let contract = Rc::new(Contract::new(document.json().await.unwrap()));
        Self { url: url.to_owned(), token: token.to_owned(), contract }
    }

    pub fn holding(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// Every operation in the document, as its method, its route and the roles that it takes.
    fn operations(&self) -> Vec<(String, &str, &Value)> {
        let paths = self.contract.document["paths"].as_object().unwrap().iter();
        let each =
            paths.flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |it| (path, it)));
        each.map(|(path, (method, it))| (method.to_uppercase(), &path["/api/v1/".len()..], &it["x-roles"]))
            .collect()
    }

    pub async fn get(&self, route: &str) -> Reply {
        self.send("GET", route, &[], "").await
    }

    pub async fn post(&self, route: &str, body: impl Display) -> Reply {
        self.send("POST", route, &[], body).await
    }

    pub async fn send(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: impl Display,
    ) -> Reply {
        let request = client().request(method.parse().unwrap(), format!("{}/api/v1/{route}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response =
            patiently(route, request.bearer_auth(&self.token).body(body.to_string()).send()).await.unwrap();
        let (status, kind) =
            (response.status(), response.headers()["content-type"].to_str().unwrap().to_owned());
        let reply = Reply { status: status.as_u16(), body: response.json().await.unwrap() };

        let route = route.split('?').next().unwrap();
        let part = format!("responses/{}", if status.is_success() { status.as_str() } else { "default" });
        self.contract.check(method, route, &part, &kind, &reply.body);
        if let (true, Ok(sent)) = (status.is_success(), serde_json::from_str(&body.to_string())) {
            self.contract.check(method, route, "requestBody", "application/json", &sent);
        }
        reply
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:#}", self.body);
        self.body
    }

    /// It is a problem of this status and kind, whose detail holds each of `parts`.
    #[track_caller]
    pub fn refuses(self, status: u16, kind: &str, parts: &[&str]) -> Value {
        let problem = self.is(status);
        assert_eq!(
            (&problem["type"], &problem["status"]),
            (&json!(format!("urn:rollset:problem:{kind}")), &json!(status))
        );
        assert_mentions(text(&problem["detail"]), parts);
        problem
    }
}

impl World {
    /// A `serve` on this machine, and the holder of its token.
    pub async fn serve_api(&self) -> (Handler, Caller) {
        let handler = Handler::start(self.command(&["serve"]).env("ROLLSET_TOKEN", TOKEN)).await;
        let caller = Caller::new(&handler.url, TOKEN).await;
        (handler, caller)
    }

    /// A handler that believes itself in Azure, allowed the tests' group and otherwise on the defaults there.
    async fn in_azure(authentication: Authentication) -> (Self, Host) {
        let world = Self::on(Store::Hosted).await;
        let mut settings = HostSettings { authentication, ..world.host_settings() };
        let platform =
            [("WEBSITE_SITE_NAME", "rollset"), ("ROLLSET_ALLOWED_SCOPES", SCOPE), ("ROLLSET_TOKEN", TOKEN)];
        settings.env.extend(platform.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let host = Host::start(&world.azure, settings).await.unwrap();
        (world, host)
    }
}

/// The platform's authentication, where the simulator's own identity has these roles.
fn entra(roles: &[&str]) -> Authentication {
    Authentication::On { identity_roles: roles.iter().map(ToString::to_string).collect() }
}
