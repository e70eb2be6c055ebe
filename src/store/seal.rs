//! The store's key: it seals what is stored, and keys the digests that index it.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use uuid::Uuid;

use super::StoreError;

const SHORTEST_KEY: usize = 32;

/// Which part of an entry a sealed value is, so that no part can stand in for another.
#[derive(Clone, Copy)]
pub enum Part {
    Dossier,
    Chunk(u32),
    Export,
    Audit,
}

pub struct Key {
    cipher: LessSafeKey,
    digest_key: [u8; 32],
    id: String,
}

impl Key {
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let refuse = |why| StoreError::Refused(format!("the key {} {why}", path.display()));
        let secret = fs::read(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        Self::new(&secret).map_err(refuse)
    }

    /// The error continues "the key …".
    pub fn new(secret: &[u8]) -> Result<Self, String> {
        let secret = secret.strip_prefix("\u{feff}".as_bytes()).unwrap_or(secret).trim_ascii();
        if secret.len() < SHORTEST_KEY {
            return Err(format!(
                "is shorter than {SHORTEST_KEY} bytes; make one with `openssl rand -hex 32`"
            ));
        }
        let derive = |purpose| blake3::derive_key(purpose, secret);
        let cipher = UnboundKey::new(&AES_256_GCM, &derive("spillway 1 sealing"));
        Ok(Self {
            cipher: LessSafeKey::new(cipher.expect("the derived key has 32 bytes")),
            digest_key: derive("spillway 1 digests"),
            id: blake3::Hash::from(derive("spillway 1 key id")).to_hex()[..16].into(),
        })
    }

    /// Writes a new key that only its owner can read. It is whole and synced, or absent.
    pub fn create(dir: &Path, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        writeln!(file, "{}", blake3::Hash::from(rand::random::<[u8; 32]>()))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        fs::File::open(dir)?.sync_all()
    }

    /// Tells keys apart, and reveals nothing of them.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn hasher(&self) -> blake3::Hasher {
        blake3::Hasher::new_keyed(&self.digest_key)
    }

    /// Ciphertext, tag, then nonce.
    pub fn seal(&self, entry: Uuid, part: Part, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = Vec::with_capacity(plain.len() + AES_256_GCM.tag_len() + NONCE_LEN);
        sealed.extend(plain);
        self.cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                aad(entry, part),
                &mut sealed,
            )
            .expect("a part is far smaller than the cipher's limit");
        sealed.extend(nonce);
        sealed
    }

    pub fn open(
        &self,
        entry: Uuid,
        part: Part,
        mut sealed: Vec<u8>,
    ) -> Result<Vec<u8>, StoreError> {
        let damaged = StoreError::Unreadable(entry);
        let (body, nonce) = sealed.split_last_chunk_mut().ok_or(damaged.clone())?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let len =
            self.cipher.open_in_place(nonce, aad(entry, part), body).map_err(|_| damaged)?.len();
        sealed.truncate(len);
        Ok(sealed)
    }
}

fn aad(entry: Uuid, part: Part) -> Aad<[u8; 20]> {
    let number = match part {
        Part::Dossier => u32::MAX,
        Part::Export => u32::MAX - 1,
        Part::Audit => u32::MAX - 2,
        Part::Chunk(number) => number,
    };
    let mut bytes = [0; 20];
    bytes[..16].copy_from_slice(entry.as_bytes());
    bytes[16..].copy_from_slice(&number.to_be_bytes());
    Aad::from(bytes)
}
