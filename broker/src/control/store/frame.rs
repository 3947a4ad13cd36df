//! The bytes of `metadata/log`.
//!
//! The first block has the magic, a version byte and a random salt. Frames follow, each on a block
//! boundary, so that no write touches a block that is already durable. A frame is its body's length,
//! its body's CRC-32, a CRC-32 of those two with the salt and the frame's position, and the body.
//!
//! A frame is written only once the one before it is synced. So a bad frame is a torn write if no
//! header follows it, and damage if one does. For that to tell about the last frame too, an empty
//! frame, the *seal*, is put after it once it is synced. The next frame takes the seal's place.

pub(super) const BLOCK_BYTES: usize = 4096;
const HEADER_BYTES: usize = 16;
const MAGIC: &[u8] = b"chiplog-metadata";
const VERSION: u8 = 3;

/// Keeps bytes from another file or from a record from passing as a header.
#[derive(Clone, Copy, Debug)]
pub(super) struct Salt(pub [u8; 8]);

pub(super) struct Frames<'a> {
    pub salt: Salt,
    /// Each with its position.
    pub bodies: Vec<(usize, &'a [u8])>,
    /// Where the next frame goes.
    pub end: usize,
    pub torn: bool,
}

/// The position, and what is wrong there.
pub(super) type Damage = (usize, String);

/// What a frame with a body of this size takes up.
pub(super) fn padded_bytes(body_bytes: usize) -> usize {
    (HEADER_BYTES + body_bytes).next_multiple_of(BLOCK_BYTES)
}

impl Salt {
    pub(super) fn first_block(self) -> Vec<u8> {
        let mut block = [MAGIC, &[VERSION], &self.0].concat();
        block.resize(BLOCK_BYTES, 0);
        block
    }

    pub(super) fn frame(self, position: usize, body: &[u8]) -> Vec<u8> {
        let mut frame = (body.len() as u64).to_le_bytes().to_vec();
        frame.extend(crc32fast::hash(body).to_le_bytes());
        frame.extend(self.header_crc(position, &frame));
        frame.extend(body);
        frame.resize(padded_bytes(body.len()), 0);
        frame
    }

    fn header_crc(self, position: usize, fields: &[u8]) -> [u8; 4] {
        crc32fast::hash(&[&self.0, &(position as u64).to_le_bytes(), fields].concat()).to_le_bytes()
    }

    /// The body's length and CRC.
    fn header_at(self, file: &[u8], position: usize) -> Option<(usize, u32)> {
        let (fields, crc) = file.get(position..position + HEADER_BYTES)?.split_last_chunk()?;
        let length = u64::from_le_bytes(*fields.first_chunk()?).try_into().ok()?;
        let body_crc = u32::from_le_bytes(*fields.last_chunk()?);
        (*crc == self.header_crc(position, fields)).then_some((length, body_crc))
    }

    fn body_at(self, file: &[u8], position: usize) -> Option<&[u8]> {
        let (length, crc) = self.header_at(file, position)?;
        file[position + HEADER_BYTES..].get(..length).filter(|body| crc32fast::hash(body) == crc)
    }
}

pub(super) fn read(file: &[u8]) -> Result<Frames<'_>, Damage> {
    let salt = read_salt(file).map_err(|problem| (0, problem))?;
    let (mut bodies, mut end) = (Vec::new(), BLOCK_BYTES);
    while let Some(body) = salt.body_at(file, end).filter(|body| !body.is_empty()) {
        bodies.push((end, body));
        end += padded_bytes(body.len());
    }
    // Room for a frame and its seal is synced before either is written.
    let needed =
        salt.header_at(file, end).map_or(0, |(length, _)| length).saturating_add(end + BLOCK_BYTES);
    if file.len() < needed {
        return Err((end, damaged("the file has been cut short")));
    }
    let mut later = (end..file.len()).step_by(BLOCK_BYTES).skip(1);
    // The first frame is synced before the file has its name, so it is never torn.
    if bodies.is_empty() || later.any(|position| salt.header_at(file, position).is_some()) {
        return Err((end, damaged("a committed change fails its checksum")));
    }
    let torn =
        salt.body_at(file, end).is_none() && file[end..][..BLOCK_BYTES].iter().any(|b| *b != 0);
    Ok(Frames { salt, bodies, end, torn })
}

fn read_salt(file: &[u8]) -> Result<Salt, String> {
    match file.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
        Some((&VERSION, rest)) if let Some(salt) = rest.first_chunk() => Ok(Salt(*salt)),
        Some((version, _)) if *version > VERSION => {
            Err(format!("format version {version} needs a newer Chiplog"))
        }
        Some((version @ 1..VERSION, _)) => Err(format!(
            "format version {version} is from before the first release, and is not read"
        )),
        _ => Err(damaged("it does not start as a metadata log does")),
    }
}

pub(super) fn damaged(how: &str) -> String {
    format!("it is damaged ({how}): nothing was changed; restore it from a copy")
}
