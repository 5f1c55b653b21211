//! Files as they are saved: their encoding, their syntax and their size.

use rollset_spec::{Action, MAX_REQUEST_BYTES, Origin, Problems, Request, Sources, convert};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::reading::yaml;
use crate::support::{Machine, model, read, try_read};
use crate::{extension, id, problems, request, with};

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_encoding_that_windows_tools_write_is_read() {
    let marked = format!("\u{feff}{}", yaml());
    for bytes in
        [marked.clone().into_bytes(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)]
    {
        assert_eq!(rollset_spec::read(&bytes, Origin::Message).unwrap(), [read(&yaml())]);
    }
}

#[test]
fn no_encoding_is_guessed_for_a_request_or_a_source_to_convert() {
    let latin1 = b"name: Z\xfcrich".to_vec();
    for bytes in [utf16(&yaml(), u16::to_le_bytes), utf16(&yaml(), u16::to_be_bytes), latin1] {
        for problems in [rollset_spec::read(&bytes, Origin::Message).err(), convert(&bytes, None).err()] {
            assert!(problems.unwrap().to_string().contains("save it as UTF-8"));
        }
    }
}

#[test]
fn several_requests_come_as_documents_a_list_or_lines_of_json() {
    let one = request("linux", &json!({}));
    let tabbed = format!("{one:#}").replace("  ", "\t");
    for text in [
        format!("{0}---\n{0}---\n", yaml()),
        format!("[{one}, {tabbed}]"),
        format!("{one}\n{one}\n"),
        format!("{one} # YAML\n---\n{one}\n"),
    ] {
        assert_eq!(rollset_spec::read(text.as_bytes(), Origin::Message).unwrap().len(), 2, "{text}");
    }
}

#[test]
fn text_survives_json_whatever_is_in_it() {
    for text in ["😀 \"quoted\" \\ /", "\u{7f}\u{85}\u{2028}\u{feff}", " a\n\tb\r\n", "null"] {
        let request = read(&request("windows", &json!({ "tags": { text: text }, "admin_password": text })));
        let Action::Apply(apply) = &request.action else { panic!() };
        assert_eq!(apply.model.render()["tags"], json!({ text: text }));
        assert_eq!(read(request.to_message().expose_secret()), request);
    }
    let escaped =
        request("linux", &json!({ "tags": { "face": "FACE" } })).to_string().replace("FACE", r"\ud83d\ude00");
    assert_eq!(model(&escaped).render()["tags"]["face"], "😀");
}

#[test]
fn what_a_paste_leaves_behind_is_named() {
    for (text, cure) in [
        ("spec:\u{a0}\n  name: web\n", "line 1 has a no-break space"),
        ("\u{a0}\u{a0}note: x", "a key here with a no-break space"),
        ("spec:\n\tname: web", "indent with spaces"),
        ("```yaml\nspec: {}\n```\n", "backticks"),
        ("a: *b", "put quotes"),
        ("a: @b", "put quotes"),
    ] {
        assert!(problems(&text).concat().contains(cure), "{:?}", problems(&text));
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb = (1..12).fold("a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))
    });
    let tower =
        (1..99).fold("a0: &a0 x\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{}]\n", n - 1));
    let large = extension("a", &json!({ "settings": { "script": "x".repeat(1 << 20) } }));
    let windows =
        json!({ "rollout": { "window": { "start": "1:00", "end": "2:00", "days": vec!["mon"; 5000] } } });
    let image = format!("a:b:c:{}", "1".repeat(1024));
    let roll =
        json!({ "action": "roll", "target": id("Compute/virtualMachineScaleSets/web"), "image": image });
    let padded = json!({ "type": "azure:compute:ScaleSet", "spec": { "extension___": [] } });
    for (text, reason) in [
        (request("linux", &json!({ "extension": vec![json!({}); 5001] })).to_string(), "past 5000 items"),
        (with(request("linux", &json!({})), &windows).to_string(), "past 5000 items"),
        (roll.to_string(), "image: an image's id is at most 1024"),
        (padded.to_string(), "spec.extension___: is not a known key"),
        (format!("{{}}\n{}{}", "[".repeat(100), "]".repeat(100)), "nests more than 64"),
        (bomb, "aliases that expand past"),
        (tower, "nests more than 64"),
        ("a: &a [*a]".to_owned(), "an alias within"),
        ("[".repeat(100_000), "document: "),
        ("- ".repeat(100_000), "nests more than 64"),
        (" ".repeat(MAX_REQUEST_BYTES + 1), "over the limit of 4 MiB"),
        (request("linux", &json!({ "extension": large })).to_string(), "more than 1 MiB"),
        (format!("[{}]", "1,".repeat(2000)), "and 1500 more"),
        ("# nothing\n".to_owned(), "holds no request"),
    ] {
        let refusal = rollset_spec::read(text.as_bytes(), Origin::File(&Machine)).unwrap_err().to_string();
        assert!(refusal.contains(reason), "wanted {reason}, found {refusal}");
    }
}

#[test]
fn json_that_is_not_yaml_keeps_its_lines_its_zeros_and_its_checks() {
    let image = json!({ "publisher": "P", "offer": "O", "sku": "S", "version": "1.10" });
    let good = request("linux", &json!({ "source_image_id": null, "source_image_reference": image }));
    let lines = |last: &str| format!("{good}\r\n\t{good}\n{last}\n");
    let edited = |old: &str, new: &str| lines(&good.to_string().replace(old, new));

    let requests = rollset_spec::read(edited(r#""1.10""#, "1.10").as_bytes(), Origin::Message).unwrap();
    assert_eq!(requests, [read(&good), read(&good), read(&good)]);

    let count = r#""instances":3"#;
    let column = good.to_string().find(count).unwrap() + 1;
    for (new, start) in [
        (r#""instances":-1"#, format!("3:{column}: spec.instances: must be")),
        (r#""instances":3,"instances":4"#, format!("3:{}: instances: is given twice", column + 14)),
        (r#""instances":,"#, format!("3:{}: document: is not valid", column + 12)),
    ] {
        let refusal = try_read(&edited(count, new)).unwrap_err().to_string();
        assert!(refusal.starts_with(&start), "wanted {start}, found {refusal}");
    }
}

#[test]
fn any_json_is_read_whatever_its_layout_and_characters() {
    let odd: String = ('\u{7e}'..='\u{a1}').chain("\u{2028}\u{feff}\u{fffe}\u{ffff}😀".chars()).collect();
    let settings = json!({ odd.repeat(12): [odd, -1, {}, [], null] });
    let request = request("linux", &json!({ "extension": extension("a", &json!({ "settings": settings })) }));
    let spread = request.to_string().replace("\":", "\"\r\n\t:\n").replace(",\"", "\n,\n\"");
    for text in [request.to_string(), spread] {
        let body = model(&text).render();
        let extensions = &body["properties"]["virtualMachineProfile"]["extensionProfile"]["extensions"];
        assert_eq!(extensions[0]["properties"]["settings"], settings);
    }
}

/// A request whose `argument` comes from a file that holds `bytes`.
fn with_file(argument: &str, bytes: &[u8]) -> Result<Request, Problems> {
    struct Only<'a>(&'a [u8]);
    impl Sources for Only<'_> {
        fn env(&self, _: &str) -> Option<String> {
            None
        }
        fn file(&self, _: &str, _: usize) -> Result<Vec<u8>, String> {
            Ok(self.0.to_vec())
        }
    }
    let text = request("linux", &json!({ argument: { "file": "data" } })).to_string();
    rollset_spec::read(text.as_bytes(), Origin::File(&Only(bytes))).map(|mut all| all.remove(0))
}

#[test]
fn a_referenced_file_in_utf16_is_read_by_its_mark() {
    for (argument, text) in [
        ("admin_password", "hunter2-Pw!\r\n"),
        ("admin_password", "пароль"),
        ("custom_data", "ZWNobw=="),
        ("user_data", "é hunter2"),
    ] {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let marked = with_file(argument, &utf16(&format!("\u{feff}{text}"), unit));
            assert_eq!(marked.unwrap(), with_file(argument, text.as_bytes()).unwrap());
        }
    }
}

#[test]
fn text_from_a_file_may_hold_any_character_but_nul() {
    let password = "hunter2\u{1b}-Pw!";
    let given = read(&request("linux", &json!({ "admin_password": password })));
    assert_eq!(with_file("admin_password", password.as_bytes()).unwrap(), given);
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let refusal = with_file("admin_password", &utf16(password, unit)).unwrap_err().to_string();
        assert!(refusal.contains("save it as UTF-8") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn binary_data_from_a_file_is_sent_as_it_is_whatever_it_starts_with() {
    let files: [(&[u8], _); 3] =
        [(b"\0asm\x01", "AGFzbQE="), (b"a\0\0\0", "YQAAAA=="), (b"\0\0\xff", "AAD/")];
    for argument in ["custom_data", "user_data"] {
        for (bytes, base64) in files {
            let given = read(&request("linux", &json!({ argument: base64 })));
            assert_eq!(with_file(argument, bytes).unwrap(), given, "{argument}");
        }
    }
}

#[test]
fn data_from_a_file_is_encoded_exactly_once() {
    let marked = "\u{feff}ZWNobw==\r\n";
    for argument in ["custom_data", "user_data"] {
        let given = |base64: &str| read(&request("linux", &json!({ argument: base64 })));
        for bytes in [b"ZWNobw==\n", marked.as_bytes(), &utf16(marked, u16::to_le_bytes)] {
            assert_eq!(with_file(argument, bytes).unwrap(), given("ZWNobw=="), "{argument}");
        }
        assert_eq!(with_file(argument, b"\x1f\x8b\x08\0").unwrap(), given("H4sIAA=="), "{argument}");
    }
}

#[test]
fn a_mark_before_a_cloud_config_is_a_warning() {
    let marked = "\u{feff}#cloud-config\n";
    for bytes in [marked.as_bytes(), &utf16(marked, u16::to_le_bytes)] {
        assert!(
            with_file("custom_data", bytes).unwrap().warnings[0]
                .starts_with("spec.custom_data: is UTF-16 or")
        );
    }
    assert_eq!(with_file("custom_data", b"#cloud-config\n").unwrap().warnings, [""; 0]);
}
