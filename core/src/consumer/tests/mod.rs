mod delivery;
mod group;
mod world;
