use std::collections::BTreeMap;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Contents, Ledger, Owed, Recording, Terms};
use crate::{
    model::{DeviceKey, EventRef, Result, UserSeq},
    telemetry::metric,
};

/// The ledgers of this process alone. They fill up and expire as the contract says.
pub struct MemoryLedger {
    terms: Terms,
    shelf: Mutex<Shelf>,
}

struct Shelf {
    books: HashMap<DeviceKey, Book>,
    purge_at: Instant,
}

struct Book {
    mark: UserSeq,
    /// With the time that each was first recorded.
    entries: BTreeMap<UserSeq, (EventRef, Instant)>,
    expires_at: Instant,
}

impl MemoryLedger {
    pub fn new(terms: Terms) -> Self {
        Self { terms, shelf: Mutex::new(Shelf { books: HashMap::default(), purge_at: Instant::now() }) }
    }
}

impl Shelf {
    fn get(&self, device: DeviceKey) -> Option<&Book> {
        self.books.get(&device).filter(|book| book.expires_at > Instant::now())
    }

    /// The device's book, renewed and cleared to `cursor`.
    fn open(&mut self, device: DeviceKey, cursor: UserSeq, terms: Terms, now: Instant) -> &mut Book {
        if self.purge_at <= now {
            self.books.retain(|_, book| book.expires_at > now);
            self.purge_at = now + terms.lifetime / 4;
        }
        let blank = || Book { mark: UserSeq(0), entries: BTreeMap::new(), expires_at: now };
        let book = self.books.entry(device).or_insert_with(blank);
        if book.expires_at <= now {
            *book = blank();
        }
        book.expires_at = now + terms.lifetime;
        if cursor > book.mark {
            book.mark = cursor;
            book.entries = book.entries.split_off(&cursor.plus(1));
        }
        book
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn record(&self, recordings: &[Recording]) -> Result<Vec<UserSeq>> {
        let (mut shelf, now) = (self.shelf.lock(), Instant::now());
        let record = |recording: &Recording| {
            let book = shelf.open(recording.device, recording.cursor, self.terms, now);
            let end = book.mark.plus(self.terms.window);
            let before = book.entries.len();
            for &(user_seq, event) in &recording.entries {
                if book.mark < user_seq && user_seq <= end {
                    book.entries.entry(user_seq).or_insert((event, now));
                }
            }
            metric::RECORDED.add(book.entries.len() - before);
            end
        };
        Ok(recordings.iter().map(record).collect())
    }

    async fn clear(&self, cursors: &[(DeviceKey, UserSeq)]) -> Result<()> {
        let (mut shelf, now) = (self.shelf.lock(), Instant::now());
        for &(device, cursor) in cursors {
            shelf.open(device, cursor, self.terms, now);
        }
        Ok(())
    }

    async fn reconcile(&self, device: DeviceKey, cursor: UserSeq) -> Result<Option<UserSeq>> {
        let (mut shelf, now) = (self.shelf.lock(), Instant::now());
        let mut entries = shelf.open(device, cursor, self.terms, now).entries.iter();
        let overdue = entries.rfind(|(_, (_, recorded_at))| *recorded_at + self.terms.due_after <= now);
        Ok(overdue.map(|(user_seq, _)| *user_seq))
    }

    async fn owed(&self, device: DeviceKey) -> Result<Owed> {
        Ok(self.shelf.lock().get(device).map_or_else(Owed::default, |book| Owed {
            count: book.entries.len(),
            oldest: book.entries.values().map(|(_, recorded_at)| recorded_at.elapsed()).max(),
        }))
    }

    async fn has_recorded(&self, entries: &[(DeviceKey, UserSeq)]) -> Result<Vec<bool>> {
        let shelf = self.shelf.lock();
        let recorded = |&(device, user_seq): &(DeviceKey, UserSeq)| {
            shelf
                .get(device)
                .is_some_and(|book| user_seq <= book.mark || book.entries.contains_key(&user_seq))
        };
        Ok(entries.iter().map(recorded).collect())
    }

    async fn contents(&self, devices: &[DeviceKey]) -> Result<Vec<Contents>> {
        let shelf = self.shelf.lock();
        let of_book = |book: &Book| Contents {
            mark: book.mark,
            entries: book.entries.keys().copied().collect(),
            orphans: Vec::new(),
        };
        Ok(devices.iter().map(|device| shelf.get(*device).map(of_book).unwrap_or_default()).collect())
    }

    async fn forget(&self, device: DeviceKey) -> Result<()> {
        self.shelf.lock().books.remove(&device);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::contract, *};

    #[tokio::test(start_paused = true)]
    async fn it_keeps_the_contract() {
        contract::check(&MemoryLedger::new(contract::TERMS)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn expired_books_give_their_memory_back() {
        let ledger = MemoryLedger::new(contract::TERMS);
        ledger.reconcile(DeviceKey(1), UserSeq(1)).await.unwrap();
        tokio::time::advance(contract::TERMS.lifetime).await;
        ledger.reconcile(DeviceKey(2), UserSeq(1)).await.unwrap();
        assert_eq!(ledger.shelf.lock().books.len(), 1);
    }
}
