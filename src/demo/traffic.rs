use std::io::{self, BufRead, Cursor, Read};

use super::{api::MockApi, apps};
use crate::domain::{Micros, time};

/// A JSON Lines log of the days up to `now`. Each day is generated when the reader reaches it.
pub struct Traffic {
    api: MockApi,
    next_day: Micros,
    now: Micros,
    buffered_day: Cursor<Vec<u8>>,
}

impl Traffic {
    pub fn new(seed: u64, day_count: i64, now: Micros) -> Traffic {
        let mut api = MockApi::new(seed);
        api.log_until = now;
        let first_day = time::round_down(now, time::DAY) - (day_count - 1) * time::DAY;
        Traffic { api, next_day: first_day, now, buffered_day: Cursor::default() }
    }
}

impl Read for Traffic {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.buffered_day.fill_buf()?.is_empty() && self.next_day <= self.now {
            let days_ago = (self.now - self.next_day) / time::DAY;
            apps::simulate_day(&mut self.api, self.next_day, days_ago);
            self.buffered_day = Cursor::new(self.api.take_log().into_bytes());
            self.next_day += time::DAY;
        }
        self.buffered_day.read(buffer)
    }
}
