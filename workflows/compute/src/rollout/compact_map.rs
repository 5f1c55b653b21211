//! A serde codec that stores each distinct value of a map once, with its keys. A thousand instances share a handful of
//! states, and Cosmos DB charges by the kilobyte.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ports::VmId;

#[derive(Serialize, Deserialize)]
struct Group<V, K> {
    each: V,
    vms: Vec<K>,
}

pub fn serialize<V: Serialize, S: Serializer>(map: &BTreeMap<VmId, V>, to: S) -> Result<S::Ok, S::Error> {
    let mut groups: BTreeMap<String, Group<&V, &VmId>> = BTreeMap::new();
    for (vm, each) in map {
        let key = serde_json::to_string(each).map_err(serde::ser::Error::custom)?;
        groups.entry(key).or_insert_with(|| Group { each, vms: Vec::new() }).vms.push(vm);
    }
    to.collect_seq(groups.values())
}

pub fn deserialize<'de, V, D>(from: D) -> Result<BTreeMap<VmId, V>, D::Error>
where
    V: DeserializeOwned + Clone,
    D: Deserializer<'de>,
{
    let mut map = BTreeMap::new();
    for Group { each, vms } in Vec::<Group<V, VmId>>::deserialize(from)? {
        map.extend(vms.into_iter().map(|vm| (vm, each.clone())));
    }
    Ok(map)
}
