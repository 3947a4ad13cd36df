//! One broker's settings and load, to the wire and back.

use chiplog_core::request::{
    Load, LogDirUse, SettingEntry, SettingSource, ShardLoad, Timings, Window,
};
use chiplog_core::{BrokerId, ErrorCode};
use flatbuffers::WIPOffset;

use super::fields::{Builder, put_each, put_optional, put_text};
use super::wire;

pub(super) fn put_settings(
    b: &mut Builder,
    entries: &[SettingEntry],
) -> WIPOffset<wire::SettingsReply<'static>> {
    let settings = put_each(b, entries, |b, entry| {
        let args = wire::SettingArgs {
            key: put_text(b, &entry.key),
            value: put_optional(b, &entry.value),
            source: match entry.source {
                SettingSource::Default => wire::Source::Builtin,
                SettingSource::File => wire::Source::File,
                SettingSource::Cluster => wire::Source::Cluster,
                SettingSource::Broker => wire::Source::Broker,
            },
            needs_restart: entry.needs_restart,
        };
        wire::Setting::create(b, &args)
    });
    wire::SettingsReply::create(b, &wire::SettingsReplyArgs { settings })
}

pub(super) fn read_settings(reply: wire::SettingsReply<'_>) -> Vec<SettingEntry> {
    let entry = |it: wire::Setting<'_>| SettingEntry {
        key: it.key().to_owned(),
        value: it.value().map(str::to_owned),
        source: match it.source() {
            wire::Source::File => SettingSource::File,
            wire::Source::Cluster => SettingSource::Cluster,
            wire::Source::Broker => SettingSource::Broker,
            _ => SettingSource::Default,
        },
        needs_restart: it.needs_restart(),
    };
    reply.settings().iter().map(entry).collect()
}

pub(super) fn put_load(b: &mut Builder, load: &Load) -> WIPOffset<wire::LoadReply<'static>> {
    let shards = load.shards.iter().map(|it| {
        wire::ShardLoad::new(
            it.cpu_us,
            it.leader_count,
            it.replica_count,
            it.records_in,
            it.bytes_in,
            it.bytes_copied,
            it.bytes_out,
        )
    });
    let refusals = (load.refusals.iter())
        .map(|(code, count)| wire::RefusalCount::new(wire::ErrorCode(*code as i16), *count));
    let windows = (load.windows.iter())
        .map(|it| wire::Window::new(it.follower.0, it.pipeline_count, it.least_credit_bytes));
    let args = wire::LoadReplyArgs {
        shards: Some(b.create_vector_from_iter(shards)),
        commit_lag: Some(put_timings(b, &load.commit_lag)),
        sync_time: Some(put_timings(b, &load.sync_time)),
        refusals: Some(b.create_vector_from_iter(refusals)),
        isr_shrinks: load.isr_shrinks,
        isr_expands: load.isr_expands,
        windows: Some(b.create_vector_from_iter(windows)),
        log_dirs: put_each(b, &load.log_dirs, |b, dir| {
            let LogDirUse { is_online: online, used_bytes, free_bytes, .. } = *dir;
            let path = put_text(b, &dir.path);
            wire::LogDir::create(b, &wire::LogDirArgs { path, online, used_bytes, free_bytes })
        }),
    };
    wire::LoadReply::create(b, &args)
}

fn put_timings(b: &mut Builder, timings: &Timings) -> WIPOffset<wire::Timings<'static>> {
    let counts = Some(b.create_vector(&timings.counts));
    wire::Timings::create(b, &wire::TimingsArgs { counts, sum_us: timings.sum_us })
}

pub(super) fn read_load(reply: wire::LoadReply<'_>) -> Load {
    let shard = |it: &wire::ShardLoad| ShardLoad {
        cpu_us: it.cpu_us(),
        leader_count: it.leader_count(),
        replica_count: it.replica_count(),
        records_in: it.records_in(),
        bytes_in: it.bytes_in(),
        bytes_copied: it.bytes_copied(),
        bytes_out: it.bytes_out(),
    };
    let window = |it: &wire::Window| Window {
        follower: BrokerId(it.follower()),
        pipeline_count: it.pipeline_count(),
        least_credit_bytes: it.least_credit_bytes(),
    };
    let log_dir = |it: wire::LogDir<'_>| LogDirUse {
        path: it.path().to_owned(),
        is_online: it.online(),
        used_bytes: it.used_bytes(),
        free_bytes: it.free_bytes(),
    };
    let refusal = |it: &wire::RefusalCount| (ErrorCode::from(it.error().0), it.batch_count());
    Load {
        shards: reply.shards().iter().map(shard).collect(),
        commit_lag: read_timings(reply.commit_lag()),
        sync_time: read_timings(reply.sync_time()),
        refusals: reply.refusals().iter().map(refusal).collect(),
        isr_shrinks: reply.isr_shrinks(),
        isr_expands: reply.isr_expands(),
        windows: reply.windows().iter().map(window).collect(),
        log_dirs: reply.log_dirs().iter().map(log_dir).collect(),
    }
}

fn read_timings(table: wire::Timings<'_>) -> Timings {
    let mut timings = Timings { sum_us: table.sum_us(), ..Timings::default() };
    timings.counts.iter_mut().zip(table.counts()).for_each(|(own, count)| *own = count);
    timings
}
