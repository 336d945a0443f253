package bowout.it;

import java.lang.reflect.Field;
import java.net.InetAddress;
import org.apache.dubbo.common.URL;
import org.apache.dubbo.common.utils.NetUtils;
import org.apache.dubbo.rpc.cluster.Configurator;
import org.apache.dubbo.rpc.cluster.ConfiguratorFactory;

/**
 * Keeps Dubbo on a loopback address. None of its settings can: given one, it registers the host's
 * outward address and listens on all of them.
 */
public final class Loopback implements ConfiguratorFactory {
  /** Makes ip the address that Dubbo takes for this host's. */
  static void pin(String ip) throws Exception {
    for (Field field : NetUtils.class.getDeclaredFields()) {
      Object value =
          switch (field.getName()) {
            case "LOCAL_ADDRESS" -> InetAddress.getByName(ip);
            case "HOST_ADDRESS" -> ip;
            case "HOST_ADDRESS_V6" -> "";
            default -> null;
          };
      if (value != null) {
        field.setAccessible(true);
        field.set(null, value);
      }
    }
    System.setProperty("com.alibaba.nacos.client.local.ip", ip);
  }

  /** Binds each server to that address, in a spelling that Dubbo does not see through. */
  @Override
  public Configurator getConfigurator(URL exported) {
    return new Configurator() {
      @Override
      public URL getUrl() {
        return exported;
      }

      @Override
      public URL configure(URL url) {
        return url.addParameter("anyhost", false).addParameter("bind.ip", "::ffff:" + url.getHost());
      }
    };
  }
}
