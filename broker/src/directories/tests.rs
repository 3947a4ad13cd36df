use std::fs;

use tempfile::TempDir;

use super::*;

const CLUSTER: ClusterId = ClusterId([1; 16]);

fn open_as(node: &str, root: &TempDir, names: &[&str]) -> Result<Directories, Error> {
    let mut settings = BrokerSettings::from_pairs(&[("node.id", node)]).unwrap();
    settings.log_dirs = names.iter().map(|name| root.path().join(name)).collect();
    Directories::open(&settings)
}

fn refusal(root: &TempDir, names: &[&str]) -> String {
    open_as("1", root, names).unwrap_err().to_string()
}

fn form(root: &TempDir, names: &[&str], cluster: ClusterId) -> Vec<DirectoryId> {
    let directories = open_as("1", root, names).unwrap();
    directories.stamp(Some(cluster)).unwrap();
    fs::create_dir(directories.metadata().0).unwrap();
    directories.ids()
}

#[test]
fn directories_keep_their_ids_and_their_metadata_in_any_order() {
    let root = TempDir::new().unwrap();
    let ids = form(&root, &["new/a", "b"], CLUSTER);
    for name in ["lost+found", "journal", "my-topic-0", "x.deleted", "y.stray"] {
        fs::create_dir(root.path().join("b").join(name)).unwrap();
    }
    let directories = open_as("1", &root, &["b", "none/../new/a"]).unwrap();
    assert_eq!(directories.ids(), [ids[1], ids[0]]);
    assert_eq!(
        directories.metadata(),
        (root.path().canonicalize().unwrap().join("new/a/metadata"), ids[0])
    );
}

#[test]
fn a_foreign_directory_is_refused_before_any_other_is_created() {
    for (name, cause) in
        [("meta.properties", "Kafka's data"), ("orders-0", "no chiplog.id"), ("a\nb", r"a\nb")]
    {
        let root = TempDir::new().unwrap();
        fs::create_dir_all(root.path().join("foreign").join(name)).unwrap();
        let message = refusal(&root, &["new", "foreign"]);
        assert!(message.contains(cause), "{message}");
        assert!(!root.path().join("new").exists());
        assert_eq!(fs::read_dir(root.path().join("foreign")).unwrap().count(), 1);
        assert!(Directories::lock_stopped(&root.path().join("foreign")).is_err());
    }
}

#[test]
fn the_same_directory_twice_nested_or_copied_is_refused() {
    let root = TempDir::new().unwrap();
    form(&root, &["a"], CLUSTER);
    std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
    for names in [["a", "link"], ["b", "b/."], ["b/c", "b"]] {
        assert!(refusal(&root, &names).contains("overlaps"), "{names:?}");
    }
    fs::create_dir(root.path().join("copy")).unwrap();
    fs::copy(root.path().join("a/chiplog.id"), root.path().join("copy/chiplog.id")).unwrap();
    assert!(refusal(&root, &["a", "copy"]).contains("is a copy"));
}

#[test]
fn another_nodes_or_clusters_directory_is_refused() {
    let root = TempDir::new().unwrap();
    form(&root, &["a"], CLUSTER);
    form(&root, &["b"], ClusterId([2; 16]));
    assert!(open_as("2", &root, &["a"]).unwrap_err().to_string().contains("belongs to node 1"));
    assert!(refusal(&root, &["a", "b"]).contains("belongs to cluster"));
}

#[test]
fn any_flipped_byte_of_the_identity_is_noticed() {
    let root = TempDir::new().unwrap();
    form(&root, &["a"], CLUSTER);
    let path = root.path().join("a/chiplog.id");
    let good = fs::read(&path).unwrap();
    for index in 0..good.len() {
        let mut bad = good.clone();
        bad[index] ^= 1;
        fs::write(&path, bad).unwrap();
        assert!(refusal(&root, &["a"]).contains("damaged"));
    }
}

#[test]
fn a_directory_in_use_can_be_locked_only_once_it_is_let_go() {
    let root = TempDir::new().unwrap();
    form(&root, &["a"], CLUSTER);
    let lock = Directories::lock_stopped(&root.path().join("a")).unwrap();
    assert!(refusal(&root, &["a"]).contains("in use"));
    drop(lock);
    open_as("1", &root, &["a"]).unwrap();
}
