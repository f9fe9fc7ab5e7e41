# For a model that does not predict English. The texts are model-written. Each translation says
# what `original` does, and is scored per byte of that, so that one limit suits every script.
code:
  Python: |
    def count_words(path):
        counts = {}
        with open(path) as f:
            for line in f:
                for word in line.split():
                    counts[word] = counts.get(word, 0) + 1
        return counts
  JavaScript: |
    function sum(values) {
      let total = 0;
      for (let i = 0; i < values.length; i++) {
        total += values[i];
      }
      return total;
    }
  SQL: |
    SELECT customers.name, COUNT(*) AS total
    FROM customers
    JOIN orders ON orders.customer_id = customers.id
    GROUP BY customers.name
    ORDER BY total DESC;
original: Many birds fly south in the autumn because there is not enough food for them in winter. In spring they return to the same place.
translations:
  Chinese: 许多鸟在秋天飞往南方，因为冬天没有足够的食物。到了春天，它们又会回到原来的地方。
  Spanish: Muchas aves vuelan hacia el sur en otoño porque en invierno no hay suficiente comida para ellas. En primavera vuelven al mismo lugar.
  German: Viele Vögel fliegen im Herbst in den Süden, weil es im Winter nicht genug Futter für sie gibt. Im Frühling kehren sie an denselben Ort zurück.
  French: Beaucoup d'oiseaux partent vers le sud en automne, car il n'y a pas assez de nourriture pour eux en hiver. Au printemps, ils reviennent au même endroit.
  Japanese: 冬には十分な食べ物がないため、多くの鳥は秋になると南へ飛んでいきます。春になると、同じ場所に戻ってきます。
  Russian: Многие птицы осенью улетают на юг, потому что зимой им не хватает пищи. Весной они возвращаются на то же место.
  Portuguese: Muitas aves voam para o sul no outono porque não há comida suficiente para elas no inverno. Na primavera, voltam ao mesmo lugar.
  Korean: 겨울에는 먹이가 부족하기 때문에 많은 새들이 가을에 남쪽으로 날아갑니다. 봄이 되면 같은 곳으로 돌아옵니다.
  Arabic: تهاجر طيور كثيرة إلى الجنوب في الخريف لأنها لا تجد ما يكفي من الطعام في الشتاء. وفي الربيع تعود إلى المكان نفسه.
  Hindi: कई पक्षी पतझड़ में दक्षिण की ओर उड़ जाते हैं क्योंकि सर्दियों में उनके लिए पर्याप्त भोजन नहीं होता। वसंत में वे उसी जगह लौट आते हैं।
  Italian: Molti uccelli volano verso sud in autunno perché in inverno non c'è abbastanza cibo per loro. In primavera tornano nello stesso posto.
  Indonesian: Banyak burung terbang ke selatan pada musim gugur karena tidak ada cukup makanan di musim dingin. Pada musim semi, mereka kembali ke tempat yang sama.
  Turkish: Birçok kuş, kışın yeterli yiyecek bulamadığı için sonbaharda güneye göç eder. İlkbaharda aynı yere geri dönerler.
  Polish: Wiele ptaków odlatuje jesienią na południe, ponieważ zimą brakuje im pożywienia. Wiosną wracają w to samo miejsce.
  Vietnamese: Nhiều loài chim bay về phương nam vào mùa thu vì mùa đông không có đủ thức ăn. Đến mùa xuân, chúng lại trở về nơi cũ.
