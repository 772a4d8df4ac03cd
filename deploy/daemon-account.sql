-- The daemon's account in docker-compose.yml. It may start before the application, so it may create
-- the state table, and it may write to no other.
CREATE USER 'cacheplugind'@'%' IDENTIFIED BY 'cacheplugind';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'cacheplugind'@'%';
GRANT SELECT, TRIGGER ON shop.* TO 'cacheplugind'@'%';
GRANT CREATE, INSERT, UPDATE ON shop.cacheplugin_state TO 'cacheplugind'@'%';
