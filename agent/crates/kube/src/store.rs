//! The objects of one kind that a watch has reported, and that are worth keeping. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::{replace, take},
    sync::Arc,
};

use kube::{Resource, ResourceExt, runtime::watcher::Event};

/// By UID.
pub struct Store<T> {
    objects: BTreeMap<String, Arc<T>>,
    /// A list in progress. It replaces `objects` only once it is whole.
    incoming: BTreeMap<String, Arc<T>>,
    marked: BTreeSet<String>,
    pub listed: bool,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Store<T> {
    pub fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            incoming: BTreeMap::new(),
            marked: BTreeSet::new(),
            listed: false,
        }
    }

    /// Stores what `keep` makes of an object, if anything. Returns what has come, changed or gone.
    pub fn observe<K: Resource>(
        &mut self,
        event: Event<K>,
        keep: impl Fn(K) -> Option<T>,
    ) -> Vec<Arc<T>> {
        let uid = |object: &K| object.uid().unwrap_or_default();
        let (uid, kept) = match event {
            Event::Init => {
                self.incoming.clear();
                return Vec::new();
            }
            Event::InitApply(object) => {
                self.incoming
                    .extend(Some(uid(&object)).zip(keep(object).map(Arc::new)));
                return Vec::new();
            }
            Event::InitDone => {
                self.listed = true;
                let old = replace(&mut self.objects, take(&mut self.incoming));
                self.marked.retain(|uid| self.objects.contains_key(uid));
                return old
                    .into_values()
                    .chain(self.objects.values().cloned())
                    .collect();
            }
            Event::Apply(object) => (uid(&object), keep(object).map(Arc::new)),
            Event::Delete(object) => (uid(&object), None),
        };
        let Some(kept) = kept else {
            self.marked.remove(&uid);
            return self.objects.remove(&uid).into_iter().collect();
        };
        self.objects.insert(uid, kept.clone());
        vec![kept]
    }

    pub fn get(&self, uid: &str) -> Option<&T> {
        self.objects.get(uid).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.objects.values().map(Arc::as_ref)
    }

    /// Marks an object for as long as it is stored, and returns whether this is the first time.
    pub fn mark(&mut self, uid: &str) -> bool {
        self.objects.contains_key(uid) && self.marked.insert(uid.into())
    }

    pub fn is_marked(&self, uid: &str) -> bool {
        self.marked.contains(uid)
    }
}
