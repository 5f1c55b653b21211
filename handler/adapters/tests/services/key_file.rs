use std::fs;
use std::sync::Barrier;

use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_adapters::{SetupError, key_file};
use secrecy::ExposeSecret;

#[test]
fn racers_all_get_the_one_new_key() {
    let root = tempfile::tempdir().unwrap();
    let (dir, start) = (root.path().join("state"), Barrier::new(8));
    let race = || {
        start.wait();
        key_file(&dir).unwrap().expose_secret().to_owned()
    };
    let keys =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap()));
    assert_eq!(keys, [fs::read_to_string(dir.join("sealing.key")).unwrap().as_str(); 8]);
    assert_eq!(BASE64_STANDARD.decode(keys[0].trim()).unwrap().len(), 32);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1, "a draft was left behind");
    assert_ne!(key_file(root.path()).unwrap().expose_secret(), keys[0]);
}

#[test]
fn a_file_that_exists_is_never_replaced() {
    let dir = tempfile::tempdir().unwrap();
    key_file(dir.path()).unwrap();
    fs::write(dir.path().join("sealing.key"), "new\nold\n").unwrap();
    assert_eq!(key_file(dir.path()).unwrap().expose_secret(), "new\nold\n");
    fs::write(dir.path().join("sealing.key"), "\n").unwrap();
    assert!(matches!(key_file(dir.path()), Err(SetupError::KeyEmpty { .. })));
}

#[cfg(unix)]
#[test]
fn a_file_that_others_can_read_is_refused() {
    use std::os::unix::fs::PermissionsExt;

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("sealing.key");
    key_file(dir.path()).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    let error = key_file(dir.path()).unwrap_err().to_string();
    assert!(error.ends_with(&format!("chmod 600 '{}'", path.display())), "{error}");
}
