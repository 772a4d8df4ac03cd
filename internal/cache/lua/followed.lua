-- Records that the daemon has applied every change older than ARGV[2] ms, for ARGV[3] ms.
redis.call('SET', base .. '|followed', now - ARGV[2], 'PX', ARGV[3])
return {}
