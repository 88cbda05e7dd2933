//! `ogive cluster`.

use anyhow::{Result, ensure};

use super::AdminArgs;
use super::table::{Table, row};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: AdminArgs,
}

pub(crate) async fn run(Args { common }: Args) -> Result<()> {
    let brokers = common.connect().await?.list_brokers().await?;
    let columns =
        ["cluster", "broker", "id", "address", "version", "in_per_second", "out_per_second", "disk_percent", "error"];
    let rows = brokers.iter().map(|broker| {
        let figures = broker.figures.as_ref().ok();
        row![
            broker.cluster,
            broker.name,
            broker.id,
            broker.address,
            figures.map(|figures| &figures.version),
            figures.map(|figures| figures.stored_per_second),
            figures.map(|figures| figures.pulled_per_second),
            figures.and_then(|figures| figures.disk_use).map(|share| share * 100.0),
            broker.figures.as_ref().err().map(ToString::to_string),
        ]
    });
    Table::new(columns, rows).print(common.json)?;
    ensure!(
        brokers.iter().all(|broker| broker.figures.is_ok()),
        "not every broker answers; `ogive doctor` says what to check"
    );
    Ok(())
}
